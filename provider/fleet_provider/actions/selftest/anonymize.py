"""Makes a selftest's messages fit for a public bug tracker.

A cloud's errors hold names that we cannot know in advance. So a word stays only if it is of a harmless kind.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from fleet_provider.actions.selftest.plan import SelftestPlan
from fleet_provider.actions.selftest.settings import Settings
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.store.journal import who
from fleet_provider.model.access import CloudAccess
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.redaction import texts_in
from fleet_provider.spec.base import Model

HIDDEN = "[hidden]"

_CLOUD_VARIABLES = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_")
_WORD = re.compile(r"""[^\s"'`()\[\]{}<>,;]+""")
_CODE = r"(?:[A-Z][a-z]+|[A-Z]{2,4}(?![a-z]))+"
_HARMLESS = re.compile(
    "|".join(
        [
            r"[A-Za-z][a-z]{0,19}|[A-Z]{1,10}s?",
            r"\d{1,4}(?:\.\d)?|\$\d+\.\d+|-",
            r"[A-Z]{2,12}(?:_[A-Z]{1,12})+",  # QUOTA_EXCEEDED
            r"[a-z]{2,}(?:[A-Z][a-z]{1,15})+",  # rateLimitExceeded
            rf"(?:(?:ec2|iam|kms|ssm|sts|pricing):)?(?=[A-Z][a-z]{{2}}){_CODE}(?:\.{_CODE})*",
            r"(?:constraints/)?(?:compute|iam|gcp)(?:\.[a-z][A-Za-z]+){1,2}",  # compute.instances.get
            r"timeouts\.[a-z]+|--[a-z-]+|pulumi-fleet|on-demand",
        ]
    )
)
_QUOTED = re.compile(r"""(?<![\w'"])(['"])([^\s'"]+)\1""")
# A plain word after one of these nouns is a name, unless it is one of the commonest words.
_NAMED = re.compile(
    r"(?i)\b(project|profile|user|role|account|network|subnetwork|reservation|host|by|as)(:? \(?)"
    r"(?!(?:a|an|and|are|as|at|by|can|cannot|does|for|has|in|is|its|keys?|may|must|not|of|on|or|that|the|to|was"
    r"|with|running|stopped|spot|counts|shows|fleet)\b)[\w-]+(?![\w/:@=-]|\.\w)"
)
_STRUCTURE = {"arn", "aws", "iam", "sts", "role", "user", "projects", "reservations", "the", "of"}


class Anonymizer:
    def __init__(self, private: Iterable[str], public: Iterable[str]) -> None:
        """`private` is text whose words must go, and `public` has the words that may stay in any case."""
        self._public = set(public)
        parts = {part.lower() for text in private for part in re.split(r"[\s/:@=,]+", text)}
        self._private = parts - _STRUCTURE

    def __call__(self, text: str) -> str:
        text = _QUOTED.sub(self._quoted, _NAMED.sub(rf"\1\2{HIDDEN}", text))
        return _WORD.sub(self._word, text)

    def _quoted(self, found: re.Match[str]) -> str:
        return f"{found[1]}{HIDDEN}{found[1]}" if found[2].isalpha() else found[0]

    def _word(self, found: re.Match[str]) -> str:
        word = found[0].rstrip(".:!?")
        is_harmless = word.lower() not in self._private and _HARMLESS.fullmatch(word)
        if not word or word == "hidden" or word in self._public or is_harmless:
            return found[0]
        return HIDDEN + found[0][len(word) :]


def anonymizer(settings: Settings, config: StackConfig, plan: SelftestPlan | None) -> Anonymizer:
    """There is no `plan` if planning failed."""
    base, fleets = settings.base, plan.fleets if plan else ()
    private = [
        who(),
        settings.reservation or "",
        *texts_in([base.options(settings.backend).model_dump(), base.login.model_dump(), dict(base.tags)]),
        *texts_in([_plain(value) for value in config.settings(settings.backend).values()]),
        *(value for name, value in os.environ.items() if name.startswith(_CLOUD_VARIABLES)),
        *(scope.account for planned in fleets for scope in planned.scopes),
    ]
    if not plan:
        # The project may come from the credentials alone, and a message may name it.
        with suppress(FleetError):
            private.append(Clouds(base, config)[settings.backend].account().id)
    offers = [offer for planned in fleets for offer in planned.offers]
    public = [
        *(word for offer in offers for word in (offer.region, offer.zone, offer.machine.name)),
        *(planned.desired.name for planned in fleets),
        *(f"{planned.desired.name}-{num}" for planned in fleets for num in range(planned.size)),
    ]
    return Anonymizer(private, public)


def _plain(value: object) -> object:
    if isinstance(value, CloudAccess):
        return dict(value.settings)
    return value.model_dump() if isinstance(value, Model) else value
