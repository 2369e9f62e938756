"""The read-only checks before Slurm starts on a node, or stops."""

from collections.abc import Mapping
from dataclasses import replace

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import host_endpoint, open_ssh
from fleet_provider.model.wording import some
from fleet_provider.planning.launch.offers import named_regions
from fleet_provider.planning.nodes.in_use import NodeUse, gpu_work, in_use_verdict
from fleet_provider.schedulers.members import located, logins_of, readdressed
from fleet_provider.schedulers.slurm.connection import SlurmConnection, open_connection
from fleet_provider.schedulers.slurm.decisions import Cluster, slurm_work
from fleet_provider.schedulers.slurm.host import SlurmHosts
from fleet_provider.schedulers.slurm.readiness import Look, assess
from fleet_provider.spec import CloudSpec, SshSpec


async def check_start(cluster: Cluster, checks: Checks, reporter: Reporter) -> None:
    await check_joining(replace(cluster, listings=()), checks, reporter)


async def check_joining(cluster: Cluster, checks: Checks, reporter: Reporter) -> None:
    """Checks the members that slurm.conf does not list yet, and compares them with the controller."""
    logins, listed = logins_of(await readdressed(cluster, reporter)), cluster.listed
    reached = [member for member in cluster.members if member.num in logins]
    joining = {cluster.name_of(member): logins[member.num] for member in reached if member.num not in listed}
    staying = {cluster.name_of(member): logins[member.num] for member in reached if member.num in listed}
    await _check(cluster, joining, staying, checks)


async def check_hosts(cluster: Cluster, spec: SshSpec, checks: Checks) -> None:
    """The same for the hosts that a fleet is yet to get. They have no numbers, so their labels name them."""
    known = {member.machine for member in cluster.members if member.num in cluster.listed}
    logins = {host.label: host_endpoint(spec, host) for host in spec.hosts}
    joining = {label: login for label, login in logins.items() if label not in known}
    await _check(cluster, joining, {label: logins[label] for label in logins if label in known}, checks)


def check_cloud(spec: CloudSpec, checks: Checks) -> None:
    """Says what can be known of nodes that are yet to be launched."""
    checks.notes += [
        "on new nodes that lack Slurm and MUNGE, it installs the distribution's packages",
        "it confines each job to its GPUs on Ubuntu 24.04, as in the default images, but not on Ubuntu 22.04",
    ]
    if spec.placement != "cluster" and spec.nodes.max != 1 and len(named_regions(spec, None)) != 1:
        checks.warnings.append(
            "The fleet may launch nodes in several regions, and Slurm would then fail after they are paid "
            'for. Give the fleet placement="cluster", or name one region in `regions`.'
        )


def judge_joining(joining: Mapping[str, Look], staying: Mapping[str, Look], checks: Checks) -> None:
    """A member's own faults hold up no other node, so only its version counts."""
    versions = {name: Look(look.hardware, look.version, login=look.login) for name, look in staying.items()}
    first = {name: replace(look, problems=(), warnings=()) for name, look in list(staying.items())[:1]}
    problems, warnings = assess({**versions, **first, **joining})
    (checks.problems if joining else checks.warnings).extend(problems)
    checks.warnings += warnings if joining else []
    steps: dict[str, list[str]] = {}
    for name, look in joining.items():
        slurm = f"Slurm {look.version or ''}".strip()
        fetched = f"it installs {slurm} and MUNGE from the distribution's packages on"
        steps.setdefault(
            f"it uses the {slurm} that is already on" if look.is_installed else fetched, []
        ).append(name)
    checks.notes += [f"{step} {some(names)}" for step, names in steps.items()]


async def check_stop(cluster: Cluster, checks: Checks, reporter: Reporter) -> None:
    async with open_connection(await located(cluster, reporter)) as connection:
        members = [member for member in cluster.members if member.num in connection.logins]
        logins = {cluster.name_of(member): [connection.logins[member.num]] for member in members}
        seen = await in_use_check.look_for_work(connection.ssh, logins, None)
    in_use_check.judge(in_use_verdict(slurm_work(seen, cluster.controller, whole_queue=True)), checks)


async def require_no_orphans(connection: SlurmConnection, cluster: Cluster) -> None:
    """A controller ends the jobs that it does not know. With the old one gone, only their GPUs show them."""
    members = [
        each for each in cluster.members if each.num in connection.logins and each.num in cluster.listed
    ]
    logins = {cluster.name_of(member): [connection.logins[member.num]] for member in members}
    seen, checks = await in_use_check.look_for_work(connection.ssh, logins, None), Checks()
    in_use_check.judge(
        in_use_verdict([NodeUse(use.node, gpu_work(use.probe)) for use in seen if use.probe]), checks
    )
    checks.require("Slurm's queue went with its controller, and a new one would end the jobs that still run:")


async def _check(
    cluster: Cluster, joining: Mapping[str, Endpoint], staying: Mapping[str, Endpoint], checks: Checks
) -> None:
    if not joining:
        return
    logins = {**dict(list(staying.items())[:1]), **joining}
    async with open_ssh(cluster.fleet.spec, cluster.fleet.pins) as ssh:
        hosts = SlurmHosts(ssh.connections, cluster.id, ssh.probe_timeout, cluster.spec.timeout)
        looks, failures = await each(logins, lambda name: hosts.look(logins[name]))
    checks.add(
        error for name, error in failures.items() if name in joining and not in_use_check.is_silence(error)
    )
    new = {name: look for name, look in looks.items() if name in joining}
    judge_joining(new, {name: look for name, look in looks.items() if name not in new}, checks)
