"""The manual's examples work, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fleet_provider.cli.main import app
from tests.support.stack import Stack

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(*languages):
    for page in PAGES:
        for language, text in FENCED.findall(page.read_text()):
            if language in languages:
                yield str(page.relative_to(ROOT)), text


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_every_page_can_be_reached_from_another():
    linked = {name for page in PAGES for name in re.findall(r"([\w-]+\.md)[#)]", page.read_text())}
    assert {page.name for page in ROOT.glob("docs/**/*.md")} - linked == set()


@pytest.mark.parametrize(
    ("page", "line"),
    [
        (page, line)
        for page, text in blocks("sh", "console")
        for line in re.findall(r"^(?:\$ )?pulumi-fleet (.*)", text.replace("\\\n", ""), re.MULTILINE)
    ],
)
def test_a_command_line_has_only_options_that_exist(page, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = shlex.split(re.split(r" (?:\||>>?|&&) ", line.partition(" -- ")[0])[0], comments=True)
    words += ["--", "true"] if " -- " in line else []
    for word in words:
        if word.endswith((".yml", ".json", ".toml")) and "/" not in word:
            Path(word).touch()
    command = typer.main.get_command(app)
    while hasattr(command, "get_command"):
        command = command.get_command(typer.Context(command), words.pop(0))
        assert command is not None
    command.make_context("pulumi-fleet", words)


@pytest.mark.parametrize(
    ("page", "program"),
    [
        pytest.param(page, text, id=page)
        for page, text in blocks("python")
        if "Fleet(" in text and "Mocks" not in text
    ],
)
def test_a_program_declares_valid_fleets(page, program, tmp_path):
    runner = Path(__file__).with_name("run_example.py")
    done = subprocess.run(
        [sys.executable, runner], input=program, cwd=tmp_path, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(re.findall(r'\bFleet\(\s*"([\w-]+)"', program))


def test_the_program_that_selects_nodes_finds_some(sandbox, tmp_path):
    (program,) = [text for _, text in blocks("python") if "select(" in text]
    stack = Stack(tmp_path / "project")
    stack.declare(lab={"name": "lab", "placement": "cluster", "ssh_config": {"hosts": ["gpu1", "gpu2"]}})
    stack.up()
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=stack.directory, text=True)
    assert printed == "lab ['gpu1', 'gpu2']\n"


def test_the_readme_takes_a_newcomer_to_a_fleet_of_their_own_hosts(sandbox, tmp_path):
    (script,) = [text for page, text in blocks("sh") if page == "README.md" and "init" in text]
    # The sandbox has activated the environment and logged in.
    steps = [line for line in script.splitlines() if not line.startswith((". ", "pulumi login"))]
    (tmp_path / "clone").mkdir()
    done = subprocess.run(
        ["sh", "-ec", "\n".join(steps)],
        cwd=tmp_path / "clone",
        env=os.environ | {"PULUMI_SKIP_CONFIRMATIONS": "true"},
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GPU 7: NVIDIA H100" in done.stdout
    assert sandbox.leftovers() == []


def test_every_file_that_the_architecture_names_exists():
    paths = re.findall(r"`([a-z_/]+/[a-z_]+\.(?:py|sh))`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 50
    assert [
        path
        for path in paths
        if not any((base / path).exists() for base in (ROOT, ROOT / "provider/fleet_provider"))
    ] == []
