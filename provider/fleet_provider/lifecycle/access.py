"""Takes access away from a fleet's nodes. Nothing holds that up: it comes before any check and any lock.

Each removal has a time. A node that has got the removal keeps that time in a file, and until we have seen it
there, the node is behind: `hosts/access.py` makes it catch up before any login. Pulumi saves nothing of an
update that fails, so the time is also noted on this computer and on a cloud fleet's anchor.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.lifecycle.slurm_drains import look_and_follow
from fleet_provider.lifecycle.ssh_access import Ssh, by_any, open_ssh, plain_endpoints
from fleet_provider.lifecycle.store.pending import Attempts, Pending, with_unsaved_removal
from fleet_provider.model.desired import DesiredFleet, S_co
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord, is_cloud
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.access import grants, revoking
from fleet_provider.planning.nodes.health import unreachable
from fleet_provider.spec import Spec, SshSpec


async def take_away(
    saved: FleetRecord[Spec], desired: DesiredFleet[Spec], reporter: Reporter
) -> FleetRecord[Spec]:
    """Returns the saved record with the removal, and with the nodes that missed it marked as behind."""
    note, spec = Pending.of_access(saved), desired.spec
    had, wanted = grants(saved.spec).union((note.attempts() or Attempts()).grants), grants(spec)
    gone = {key for name, key in had - wanted if not name}
    users = {name for name, _ in had - wanted if name}
    # If this update fails, no state knows of the access that it has given.
    if added := wanted - had:
        note.begin(grants=sorted(added))
    record = with_unsaved_removal(saved)
    if not (gone or users or record.revoked.is_unsaved or any(node.is_behind for node in record.nodes)):
        return saved
    reporter.status("taking access away")
    # The update itself reports a cloud that cannot be asked.
    found = await locate(replace(record, desired=desired), Silent())
    is_unsaved = found.revoked.is_unsaved
    found = replace(found, desired=saved.desired)
    if gone or users or is_unsaved:
        found = revoking(found, time.time(), gone, users)
        note.begin(revoked_at=found.revoked.at)
    new = replace(found, desired=desired)
    async with open_ssh(spec, record.pins) as ssh:
        # An update that failed may have changed the login already.
        after = await catch_up(ssh, new, [plain_endpoints(found), _logins_with(found, spec)], reporter)
    if any(node.is_behind for node in after.nodes):
        # Slurm would give such a node a job as soon as it is back. Its own update does not run if ours fails.
        await look_and_follow(replace(after, desired=saved.desired), reporter)
    seen = {(node.num, node.instance_id): node for node in after.nodes}

    def marked(node: Node) -> Node:
        now = seen.get((node.num, node.instance_id), node)
        if now.access_due and now.status == "unreachable":
            node = unreachable(node, now.reason)
        # A failed update or a lost state may have left out what this program gives.
        may_lack = is_unsaved or (node.is_behind and after.revoked.users is None)
        return replace(node, access_due=now.access_due, needs_repair=node.needs_repair or may_lack)

    return replace(saved, revoked=after.revoked, nodes=tuple(map(marked, saved.nodes)))


async def catch_up(
    ssh: Ssh, record: FleetRecord[S_co], logins: Sequence[Mapping[int, Endpoint]], reporter: Reporter
) -> FleetRecord[S_co]:
    """Takes the access away on the running nodes that are behind, each by the first login that gets in."""
    from fleet_provider.hosts.access import take_access

    async def take(num: int) -> None:
        own = [by_number[num] for by_number in logins if num in by_number]
        await by_any(own, lambda login: take_access(ssh.connections, login, record))

    due = [node.num for node in record.nodes if node.is_behind and node.is_running and node.num in logins[0]]
    done, failures = await each(due, take)
    if failures:
        reporter.warn(bulleted("Access could not be taken away on these nodes:", map(str, failures.values())))

    # Only a probe would find such a node back.
    is_probed = not is_cloud(record) or record.spec.readiness == "ssh"

    def after(node: Node) -> Node:
        if is_probed and isinstance(error := failures.get(node.num), HostError) and error.could_not_ask:
            return unreachable(node, str(error))
        return replace(node, access_due=0) if node.num in done else node

    return replace(record, nodes=tuple(map(after, record.nodes)))


def _logins_with(record: FleetRecord[Spec], spec: Spec) -> dict[int, Endpoint]:
    labels = {host.label for host in spec.hosts} if isinstance(spec, SshSpec) else {""}
    staying = tuple(node for node in record.nodes if node.host in labels)
    return plain_endpoints(replace(record, nodes=staying, desired=replace(record.desired, spec=spec)))
