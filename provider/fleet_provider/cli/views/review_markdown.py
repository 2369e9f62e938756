"""Formats a review as a pull request comment.

All text from a program, a host or a cloud goes in code spans and fenced blocks. Elsewhere GitHub would turn
it into mentions, issue links and emoji, even after a backslash.
"""

import re
from collections.abc import Iterable, Iterator

from fleet_provider.cli.console import harmless
from fleet_provider.cli.views.review_text import facts, remarks, summary, title
from fleet_provider.planning.preview.review import Review, ReviewedFleet
from fleet_provider.planning.preview.text import cost_text

# GitHub takes 65,536 characters. This is in bytes, and leaves room for what a workflow adds.
LONGEST_PAGE = 60_000
_LONGEST_FACT = 1_200
_LONGEST_NAME = 120
_HEADLINES = {"no-changes": "no changes", "changes": "changes", "blocked": "blocked", "error": "failed"}
_WEIGHTS = {"delete": 0, "replace": 1, "create": 2, "update": 3}
_TABLE_HEAD = "| Fleet | Action | Cost before | Cost after |\n|---|---|---|---|"


def page(review: Review) -> str:
    """Returns the comment. What matters most comes first, so that it is the last to be cut."""
    stack = f" of {_span(review.stack)}" if review.stack else ""
    parts = [f"### Fleet preview{stack}: {_HEADLINES[review.outcome]}", _prose(summary(review))]
    gravest_first = sorted(remarks(review), key=lambda remark: remark[0] == "warning")
    if lines := _fitting(_lines(gravest_first), LONGEST_PAGE // 4):
        parts.append(_block(lines))
    entries = sorted(review.entries, key=lambda entry: (not entry.plan.problems, _WEIGHTS[entry.plan.action]))
    if rows := _fitting(map(_row, entries), LONGEST_PAGE // 4):
        parts.append("\n".join([_TABLE_HEAD, *rows]))
    sections = _fitting(map(_section, entries), LONGEST_PAGE - sum(map(_size, parts)) - 200)
    parts += sections
    if left := len(entries) - len(sections):
        parts.append(f"The plans of {left:,} more fleets do not fit here. `--json` has them all.")
    return "\n\n".join(parts)


def _row(entry: ReviewedFleet) -> str:
    plan = entry.plan
    action = f"**{plan.action}**" if plan.action in ("delete", "replace") else plan.action
    action += ", **will fail**" if plan.problems else ", not all checked" if plan.unchecked else ""
    cells = [
        "volume " * entry.is_volume + _span(entry.resource).replace("|", "\\|"),
        action,
        _prose(cost_text(plan.cost_before)),
        _prose(cost_text(plan.cost_after)),
    ]
    return f"| {' | '.join(cells)} |"


def _prose(text: str) -> str:
    # Two dollar signs in a line would start a formula.
    return text.replace("$", "\\$")


def _section(entry: ReviewedFleet) -> str:
    gravest_first = sorted(facts(entry.plan), key=lambda fact: fact[0] != "will fail")
    lines = _fitting(_lines(gravest_first), LONGEST_PAGE // 4)
    heading = f"#### {entry.plan.action.capitalize()} {_span(title(entry))}"
    return f"{heading}\n\n{_block(lines)}" if lines else heading


def _lines(labelled: Iterable[tuple[str, str]]) -> Iterator[str]:
    for label, text in labelled:
        line = _cut(harmless(text), _LONGEST_FACT).replace("\n", "\n  ")
        yield f"{label}: {line}" if label else f"  {line}"


def _block(lines: list[str]) -> str:
    # Indent any line that starts with a fence, so that it cannot end the block.
    body = re.sub(r"(?m)^ {0,3}(?=```)", "    ", "\n".join(lines))
    return f"```text\n{body}\n```"


def _span(text: str) -> str:
    text = _cut(harmless(text).replace("\n", " "), _LONGEST_NAME)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _cut(text: str, most: int) -> str:
    """Cuts out the middle of a long text, because the end of a traceback says what went wrong."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def _size(part: str) -> int:
    """Returns a part's size in bytes, with its separator and what `_block` may add."""
    return len(part.encode()) + 2 + 4 * part.count("```")


def _fitting(parts: Iterable[str], room: int) -> list[str]:
    kept = []
    for part in parts:
        if (room := room - _size(part)) < 0:
            break
        kept.append(part)
    return kept
