"""The table of modelled actions, and what each is given when it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from fleet_sandbox.aws.errors import AwsError, unmodelled
from fleet_sandbox.aws.resources import Resource
from fleet_sandbox.aws.state import Caller, Scope, State
from fleet_sandbox.faults import Fault

Document = dict[str, Any]
R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Context:
    state: State
    caller: Caller
    region: str
    action: str
    fault: Fault | None

    @property
    def scope(self) -> Scope:
        return self.state.scopes[self.caller.account, self.region]

    def suffers(self, effect: str) -> bool:
        return self.fault is not None and self.fault.effect == effect

    def fail_on(self, effect: str, error: AwsError) -> None:
        """Raise the error if that fault fired, with the fault's own code and message if it has them."""
        if self.fault and self.fault.effect == effect:
            raise AwsError(self.fault.code or error.code, self.fault.message or error.message)

    def visible(self, resources: Mapping[str, R]) -> dict[str, R]:
        """A lagging read has not heard of anything that clients made."""
        return {key: r for key, r in resources.items() if not (r.client_made and self.suffers("lag"))}


Handler = Callable[[Context, Document], Document]


@dataclass(frozen=True)
class Action:
    handler: Handler
    accepts: frozenset[str]

    def refuse_unmodelled(self, value: Any, path: str = "") -> None:
        if isinstance(value, list):
            for item in value:
                self.refuse_unmodelled(item, path)
        elif isinstance(value, dict):
            for name, member in value.items():
                self.refuse_unmodelled(member, f"{path}.{name}" if path else name)
        elif path not in self.accepts:
            raise unmodelled(f"the parameter {path}")


ACTIONS: dict[tuple[str, str], Action] = {}
FILTERS = "Filters.Name Filters.Values"
PAGES = "MaxResults NextToken"
TAG_SPECIFICATIONS = "TagSpecifications.ResourceType TagSpecifications.Tags.Key TagSpecifications.Tags.Value"


def action(name: str, *accepts: str, service: str = "ec2") -> Callable[[Handler], Handler]:
    """Register a handler, with the dotted path of every parameter that it honours."""
    paths = frozenset(" ".join(accepts).split()) | ({"DryRun"} if service == "ec2" else set())

    def register(handler: Handler) -> Handler:
        ACTIONS[service, name] = Action(handler, paths)
        return handler

    return register


def under(parent: str, names: str) -> str:
    return " ".join(f"{parent}.{name}" for name in names.split())


def is_mutating(name: str) -> bool:
    return not name.startswith(("Describe", "Get", "List", "AssumeRole"))
