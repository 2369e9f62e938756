"""The inputs and outputs that the plugin hands the engine to save, with their secrets marked."""

from fleet_provider.engine.plugin.config import context_in
from fleet_provider.engine.plugin.wire import Values, holds_secret, secret
from fleet_provider.engine.request import CONTEXT
from fleet_provider.engine.saved import SECRET_OUTPUTS, outputs_of
from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec, map_secrets

IMPORTED_FROM = "imported_from"
"""The former owner, for as long as the nodes carry its id."""
CREATE_ID = "create_id"
"""The id that the nodes carry. Unlike the resource's id, it can change in an update."""


class PartialState(FleetError):
    """A failure whose record the engine must save."""

    def __init__(self, message: str, record: FleetRecord[Spec], inputs: Values) -> None:
        super().__init__(message)
        self.id, self.outputs, self.inputs = record.id, state_of(record, inputs), inputs


def marked_inputs(inputs: Values) -> Values:
    """Marks the credentials secret, even those that a program sent in plain text."""
    return map_secrets(inputs, secret)


def state_of(record: FleetRecord[Spec], inputs: Values, imported_from: str | None = None) -> Values:
    return marked_outputs(outputs_of(record) | {CREATE_ID: record.id, IMPORTED_FROM: imported_from}, inputs)


def marked_outputs(outputs: Values, inputs: Values) -> Values:
    hidden = {*SECRET_OUTPUTS, *(name for name in outputs if holds_secret(inputs.get(name)))}
    if _nodes_are_secret(inputs):
        hidden |= {"instances", "addresses"}
    return {name: secret(value) if name in hidden else value for name, value in outputs.items()}


def _nodes_are_secret(inputs: Values) -> bool:
    # Pulumi makes a whole output secret if it holds a credential. Our SDK tells us how it was before that.
    if (told := context_in(inputs).get("secret_nodes")) is not None:
        return bool(told)
    shown = {name: value for name, value in inputs.items() if name not in ("env", CONTEXT)}
    return holds_secret(map_secrets(shown, lambda _: None, lambda value, _: value))
