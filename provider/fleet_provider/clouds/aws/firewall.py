"""The fleet's security group. It is the anchor: made first, removed last, and tagged with the progress."""

from collections.abc import Sequence

from fleet_provider.clouds.aws import firewall_rules, machines, network, tags
from fleet_provider.clouds.aws.api import Action, Api, Record, filters
from fleet_provider.clouds.aws.threads import each
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Progress, Stamp
from fleet_provider.model.resources import Fixture, Machine
from fleet_provider.spec import CloudSpec

NOT_FOUND = "InvalidGroup.NotFound"
DUPLICATE = "InvalidGroup.Duplicate"


def describe(api: Api, region: str, matching: list[Record]) -> list[Record]:
    return api.pages(
        region, "ec2:DescribeSecurityGroups", "SecurityGroups", Filters=matching, MaxResults=1000
    )


def lock_name(fleet: str) -> str:
    """No fleet's name has a dot, so no firewall has this name."""
    return f"pulumi-fleet-{fleet}.lock"


def fixture(group: Record, stamp: Stamp, region: str) -> Fixture:
    group_id, values, vpc = group["GroupId"], tags.read(group), group.get("VpcId", "")
    if group["GroupName"] == lock_name(stamp.fleet):
        return Fixture("aws", "lock", group_id, stamp, region, network=vpc, holder=tags.holder_in(values))
    return Fixture("aws", "firewall", group_id, stamp, region, tags.progress_in(values), network=vpc)


class Firewalls:
    """Remembers the groups that it has opened, as a new one may be missing from every list."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._ids: dict[tuple[str, str, str], str] = {}

    def open(self, stamp: Stamp, progress: Progress, spec: CloudSpec, region: str) -> Fixture:
        group = self._find_or_make(stamp, progress, spec, region)
        group_id = group["GroupId"]
        found = tags.stamp_in(tags.read(group), stamp.fleet)
        if found is None or found.id != stamp.id:
            holder = f"another create, of {found.owner or found.owner_key}" if found else "someone else"
            raise CloudError(
                "conflict",
                DUPLICATE,
                f"Security group {_name(stamp)} ({group_id}) in {region} belongs to {holder}. "
                "Give the fleet another `name`.",
            )
        self._ids[region, stamp.fleet, stamp.id] = group_id
        self._align_rules(region, group, spec)
        return fixture(group, found, region)

    def id_of(self, stamp: Stamp, region: str) -> str:
        key = (region, stamp.fleet, stamp.id)

        def look() -> str:
            matching = tags.stamp_filters(stamp) + filters({"group-name": _name(stamp)})
            if not (found := self._peek(region, matching)):
                message = f"The security group of fleet {stamp.fleet} is not listed in {region}."
                raise CloudError("transient", NOT_FOUND, message)
            return str(found[0]["GroupId"])

        if key not in self._ids:
            self._ids[key] = with_backoff(look)
        return self._ids[key]

    def _peek(self, region: str, matching: list[Record]) -> list[Record]:
        return self._api.attempt_pages(
            region, "ec2:DescribeSecurityGroups", "SecurityGroups", Filters=matching
        )

    def attach(self, held: Sequence[Machine], spec: CloudSpec) -> None:
        changes: list[tuple[str, str, list[str]]] = []
        for region, alive in machines.by_region(machine for machine in held if machine.alive).items():
            stamps = {machine.id: machine.stamp for machine in alive}
            for instance in machines.describe_all(self._api, region, alive):
                own = self.id_of(stamps[instance["InstanceId"]], region)
                for interface in machines.launched_interfaces(instance):
                    wanted = groups_for(interface.get("InterfaceType", "interface"), own, spec)
                    if set(wanted) != {group["GroupId"] for group in interface.get("Groups", [])}:
                        changes.append((region, interface["NetworkInterfaceId"], wanted))
        each(lambda change: self._set_groups(*change), changes)

    def remove(self, anchor: Fixture) -> None:
        self._api.delete(NOT_FOUND, anchor.region, "ec2:DeleteSecurityGroup", GroupId=anchor.id)
        self._ids.pop((anchor.region, anchor.stamp.fleet, anchor.stamp.id), None)

    def _set_groups(self, region: str, interface: str, groups: list[str]) -> None:
        self._api.call(
            region, "ec2:ModifyNetworkInterfaceAttribute", NetworkInterfaceId=interface, Groups=groups
        )

    def _find_or_make(self, stamp: Stamp, progress: Progress, spec: CloudSpec, region: str) -> Record:
        vpc = network.vpc(self._api, spec.aws, region)
        by_name = filters({"vpc-id": vpc, "group-name": _name(stamp)})
        stamped = tags.specifications(["security-group"], stamp, spec.tags, tags.of_progress(progress))

        def attempt() -> Record:
            if found := self._peek(region, by_name):
                return dict(found[0])
            try:
                made = self._api.attempt(
                    region,
                    "ec2:CreateSecurityGroup",
                    GroupName=_name(stamp),
                    Description=f"Nodes of fleet {stamp.fleet}",
                    VpcId=vpc,
                    TagSpecifications=stamped,
                )
            except CloudError as error:
                if error.code != DUPLICATE:
                    raise
                # Ours, after a lost reply, or a rival's: its tags will tell once it is listed.
                raise CloudError("transient", error.code, error.message) from None
            self._api.just_made(made["GroupId"], NOT_FOUND)
            return {
                "GroupId": made["GroupId"],
                "GroupName": _name(stamp),
                "VpcId": vpc,
                "Tags": stamped[0]["Tags"],
            }

        return with_backoff(attempt)

    def _align_rules(self, region: str, group: Record, spec: CloudSpec) -> None:
        """Adds before it removes, so that a port that stays open is never shut in between."""
        group_id = group["GroupId"]
        wanted, present = (
            firewall_rules.ingress(spec, group_id),
            firewall_rules.parse(group.get("IpPermissions", [])),
        )
        # EFA needs this rule even beside the default one that lets all IP traffic out.
        outbound = {firewall_rules.within(group_id)} - firewall_rules.parse(
            group.get("IpPermissionsEgress", [])
        )
        self._change(region, group_id, "ec2:AuthorizeSecurityGroupIngress", sorted(wanted - present))
        self._change(region, group_id, "ec2:AuthorizeSecurityGroupEgress", sorted(outbound))
        self._change(region, group_id, "ec2:RevokeSecurityGroupIngress", sorted(present - wanted))

    def _change(self, region: str, group_id: str, action: Action, changed: list[firewall_rules.Rule]) -> None:
        if not changed:
            return
        done_already = "InvalidPermission.NotFound" if "Revoke" in action else "InvalidPermission.Duplicate"
        permissions = [firewall_rules.permission(rule) for rule in changed]
        reply = self._api.call_unless(
            done_already, region, action, GroupId=group_id, IpPermissions=permissions
        )
        if reply is None and len(changed) > 1:
            # One rule that is done already fails the call for all.
            for rule in changed:
                self._change(region, group_id, action, [rule])


def groups_for(interface_kind: str, own_group: str, spec: CloudSpec) -> list[str]:
    """An interface without an IP address has no use for the user's groups."""
    return [own_group] if interface_kind == "efa-only" else [own_group, *spec.aws.security_group_ids]


def _name(stamp: Stamp) -> str:
    return f"pulumi-fleet-{stamp.fleet}"
