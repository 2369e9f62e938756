"""What a kind of resource offers to the dynamic provider and to the plugin."""

from collections.abc import Iterable
from typing import Literal, Protocol

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.saved import OutputCodec, State
from fleet_provider.spec import Change, Comparison

NO_CHANGE = Comparison("none", (), ())


class ResourceKind(Protocol[State]):
    """Pulumi's six calls, in our own values. One instance serves one `pulumi` command.

    A call raises SpecError or FleetError for a failure that the user can act on.
    """

    token: str
    codec: OutputCodec[State]

    async def check(self, request: ResourceInputs, *, has_state: bool, preview: bool) -> None:
        """Validates the inputs. A check without state comes before every create and replace, and plans it."""

    async def diff(self, state: State, request: ResourceInputs, *, moved: bool = False) -> Comparison:
        """Decides on an update or a replace, and plans it.

        `moved` says that another provider saved the outputs, so ours must take their place.
        """

    async def create(self, request: ResourceInputs) -> State: ...

    async def read(self, state: State) -> State | None:
        """Returns the resource as it is now, or None if it is gone."""

    async def update(self, state: State, request: ResourceInputs) -> State: ...

    async def delete(self, state: State) -> None: ...


def because(action: Literal["update", "replace"], reason: str, fields: Iterable[str] = ("",)) -> Comparison:
    """Returns a comparison with a single reason. By default it names no field."""
    changes = tuple(Change(name, name, action, reason, False) for name in fields)
    return Comparison(action, (reason,) * len(changes), changes)
