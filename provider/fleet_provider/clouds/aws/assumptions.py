"""Tries what the adapter assumes of EC2, and AWS's documents do not confirm."""

from functools import partial

from fleet_provider.clouds.assumptions import Assumption, Subject, refusal_of, require
from fleet_provider.clouds.aws import firewall_rules, machines
from fleet_provider.clouds.aws.api import Api, filters


def assumptions(api: Api) -> dict[str, Assumption]:
    checks = {"launch-token": _launch_token, "repeated-rule": _repeated_rule, "machine-parts": _machine_parts}
    return {name: partial(check, api) for name, check in checks.items()}


def _launch_token(api: Api, subject: Subject) -> str:
    machine = subject.running
    # A launch in a zone without gp3 adds to its token.
    tokens = [machine.launch, f"{machine.launch}-gp2"]
    found = machines.describe(api, machine.region, filters({"client-token": tokens}))
    ids = [instance["InstanceId"] for instance in found]
    require(ids == [machine.id], f"A search by its launch's token should find {machine.id}, and found {ids}.")
    return "A launch's token finds its machines, and no others."


def _repeated_rule(api: Api, subject: Subject) -> str:
    group = subject.anchor
    rules = [firewall_rules.permission(firewall_rules.within(group.id))]
    error = refusal_of(
        lambda: api.call(
            group.region, "ec2:AuthorizeSecurityGroupIngress", GroupId=group.id, IpPermissions=rules
        ),
        "a rule that the security group has already",
    )
    require(error.code == "InvalidPermission.Duplicate", f"A repeated rule got an unexpected answer. {error}")
    return "A repeated firewall rule is refused with the code that we expect."


def _machine_parts(api: Api, subject: Subject) -> str:
    """No search for leftovers lists volumes or interfaces, as they should end with their machine."""
    instance = machines.describe_one(api, subject.running)
    disks = [mapping.get("Ebs", {}) for mapping in instance.get("BlockDeviceMappings", [])]
    interfaces = [interface.get("Attachment", {}) for interface in instance.get("NetworkInterfaces", [])]
    require(disks and interfaces, f"AWS lists no disk or no interface for {subject.running.id}.")
    require(
        all(part.get("DeleteOnTermination") for part in (*disks, *interfaces)),
        "A disk or an interface outlives its machine. Delete those that are tagged with "
        f"{subject.running.ownership.fleet}.",
    )
    return "Disks and interfaces end with their machine."
