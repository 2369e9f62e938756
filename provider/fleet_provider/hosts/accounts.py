"""Checks and sets a node's accounts. Each call is one round trip, is repeatable and raises HostError."""

from collections.abc import Collection, Mapping

from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.planning.nodes.account_scripts import Action, account_script
from fleet_provider.spec import User

ANY_FLEET = ".*"
# For another run to finish, for leavers' processes to end, and for a home that does not answer.
_PATIENCE = 120


async def check_accounts(
    connections: Connections, endpoint: Endpoint, users: Mapping[str, User], timeout: float
) -> list[str]:
    """Returns what would stop `apply_accounts`, and changes nothing."""
    return await _run("check", connections, endpoint, users, timeout, ANY_FLEET)


async def apply_accounts(
    connections: Connections,
    endpoint: Endpoint,
    users: Mapping[str, User],
    timeout: float,
    fleet_id: str,
    only: Collection[str] | None = None,
) -> None:
    """Makes these the only open accounts of ours. Leavers are locked first, whatever else fails.

    With `only`, it grants nothing: it takes from those accounts what `users` does not give them, unless
    another fleet has set the node's accounts since.
    """
    action: Action = "apply" if only is None else "revoke"
    _require(await _run(action, connections, endpoint, users, timeout, fleet_id, only))


async def lock_accounts(
    connections: Connections, endpoint: Endpoint, kept: Mapping[str, User], timeout: float, fleet_id: str
) -> None:
    """Locks the fleet's accounts on a host that leaves it, except for those of `kept`."""
    _require(await _run("release", connections, endpoint, kept, timeout, fleet_id))


def _require(problems: list[str]) -> None:
    if problems:
        raise HostError("script", "\n".join(problems))


async def _run(
    action: Action,
    connections: Connections,
    endpoint: Endpoint,
    users: Mapping[str, User],
    timeout: float,
    fleet_id: str,
    only: Collection[str] | None = None,
) -> list[str]:
    may_grant = action in ("check", "apply")
    data = {
        "script": account_script(action, users, fleet_id, only),
        "holder": ANY_FLEET if may_grant else fleet_id,
        "wanted": "yes" if users and may_grant else "",
    }
    script = compose(["as_root", "accounts_run"], ["run_accounts"], data, read_only=action == "check")
    extra = len(users) + (0 if action == "check" else _PATIENCE)
    answer = await run_script(connections, endpoint, script, timeout + extra)
    lines = [printable(line, 1000) for line in answer.get("said", ())]
    problems = [line.removeprefix("problem ") for line in lines if line.startswith("problem ")]
    if "no-sudo" in answer:
        problems.append("`users` needs sudo without a password. Allow the login that")
    elif "finished" not in lines:
        problems.append(f"the script for `users` failed. It said: {' '.join(lines[-3:])}")
    return [f"On {endpoint.label}, {problem}." for problem in problems]
