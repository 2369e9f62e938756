"""Operations. Their clock is the project's calls, so one that nobody polls still ends, and no test sleeps."""

from collections.abc import Callable, Iterator

from fleet_sandbox.gcp.errors import Failure, Json
from fleet_sandbox.gcp.names import identity, link, timestamp
from fleet_sandbox.gcp.state import Context, Operation, State


def begin(
    context: Context,
    kind: str,
    target: str,
    finish: Callable[[], None] | None = None,
    failure: Failure | None = None,
    **extra: object,
) -> Operation:
    path = f"projects/{context.project}/{context.scope}/operations/operation-{next(context.state.ids)}"
    fields = {
        **identity("operation", path),
        "operationType": kind,
        "targetLink": link(target),
        "clientOperationId": context.query.get("requestId"),
        "user": context.caller.email,
        "insertTime": timestamp(),
        "status": "PENDING",
        "progress": 0,
        **extra,
    }
    if context.place:
        fields[context.scope.partition("s/")[0]] = link(f"projects/{context.project}/{context.scope}")
    operation = Operation(context.project, path, fields, context.world.operation_polls, finish, failure)
    context.state.operations[path] = operation
    return operation


def advance(state: State, project: str) -> None:
    for operation in state.operations.values():
        if operation.project != project or operation.fields["status"] == "DONE":
            continue
        if operation.calls_left:
            operation.calls_left -= 1
            operation.fields["status"] = "RUNNING"
            continue
        operation.fields.update(status="DONE", progress=100, endTime=timestamp())
        if operation.failure:
            operation.fields.update(operation.failure.describe())
        if operation.finish:
            operation.finish()


def describe_all(context: Context) -> Iterator[Json]:
    return (operation.fields for operation in context.state.operations.values())


def poll(context: Context) -> Json:
    return context.find(context.state.operations).fields
