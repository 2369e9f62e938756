"""The fleet's security group. It is the anchor: made first, removed last, and tagged with the progress."""

from collections.abc import Sequence

from fleet_provider.clouds.aws import firewall_rules, machines, network, tags
from fleet_provider.clouds.aws.api import Action, Api, Record, each, filters
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership, Progress
from fleet_provider.model.resources import Machine, SupportResource
from fleet_provider.spec import CloudSpec

NOT_FOUND = "InvalidGroup.NotFound"
DUPLICATE = "InvalidGroup.Duplicate"


def describe(api: Api, region: str, matching: list[Record]) -> list[Record]:
    return api.pages(
        region, "ec2:DescribeSecurityGroups", "SecurityGroups", Filters=matching, MaxResults=1000
    )


def lock_name(fleet: str) -> str:
    """Returns the name of the lock's group. No fleet's name has a dot, so no firewall has this name."""
    return f"pulumi-fleet-{fleet}.lock"


def support_resource(group: Record, ownership: Ownership, region: str) -> SupportResource:
    group_id, values, vpc = group["GroupId"], tags.read(group), group.get("VpcId", "")
    if group["GroupName"] == lock_name(ownership.fleet):
        return SupportResource(
            "aws", "lock", group_id, ownership, region, network=vpc, holder=tags.holder_in(values)
        )
    return SupportResource(
        "aws", "firewall", group_id, ownership, region, tags.progress_in(values), network=vpc
    )


class Firewalls:
    """Remembers the groups that it has opened, as a new one may be missing from every list."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._ids: dict[tuple[str, str, str], str] = {}

    def open(self, ownership: Ownership, progress: Progress, spec: CloudSpec, region: str) -> SupportResource:
        group = self._find_or_make(ownership, progress, spec, region)
        group_id = group["GroupId"]
        found = tags.ownership_in(tags.read(group), ownership.fleet)
        if found is None or found.id != ownership.id:
            holder = f"another create, of {found.owner or found.owner_key}" if found else "someone else"
            raise CloudError(
                "conflict",
                DUPLICATE,
                f"Security group {_name(ownership)} ({group_id}) in {region} belongs to {holder}. "
                "Give the fleet another `name`.",
            )
        self._ids[region, ownership.fleet, ownership.id] = group_id
        self._align_rules(region, group, spec)
        return support_resource(group, found, region)

    def id_of(self, ownership: Ownership, region: str) -> str:
        key = (region, ownership.fleet, ownership.id)

        def look() -> str:
            matching = tags.ownership_filters(ownership) + filters({"group-name": _name(ownership)})
            if not (found := self._peek(region, matching)):
                message = f"The security group of fleet {ownership.fleet} is not listed in {region}."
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
            ownerships = {machine.id: machine.ownership for machine in alive}
            for instance in machines.describe_all(self._api, region, alive):
                own = self.id_of(ownerships[instance["InstanceId"]], region)
                for interface in machines.launched_interfaces(instance):
                    wanted = groups_for(interface.get("InterfaceType", "interface"), own, spec)
                    if set(wanted) != {group["GroupId"] for group in interface.get("Groups", [])}:
                        changes.append((region, interface["NetworkInterfaceId"], wanted))
        each(lambda change: self._set_groups(*change), changes)

    def remove(self, anchor: SupportResource) -> None:
        self._api.delete(NOT_FOUND, anchor.region, "ec2:DeleteSecurityGroup", GroupId=anchor.id)
        self._ids.pop((anchor.region, anchor.ownership.fleet, anchor.ownership.id), None)

    def _set_groups(self, region: str, interface: str, groups: list[str]) -> None:
        self._api.call(
            region, "ec2:ModifyNetworkInterfaceAttribute", NetworkInterfaceId=interface, Groups=groups
        )

    def _find_or_make(self, ownership: Ownership, progress: Progress, spec: CloudSpec, region: str) -> Record:
        vpc = network.vpc(self._api, spec.aws, region)
        by_name = filters({"vpc-id": vpc, "group-name": _name(ownership)})
        tagged = tags.specifications(["security-group"], ownership, spec.tags, tags.of_progress(progress))

        def attempt() -> Record:
            if found := self._peek(region, by_name):
                return dict(found[0])
            try:
                made = self._api.attempt(
                    region,
                    "ec2:CreateSecurityGroup",
                    GroupName=_name(ownership),
                    Description=f"Nodes of fleet {ownership.fleet}",
                    VpcId=vpc,
                    TagSpecifications=tagged,
                )
            except CloudError as error:
                if error.code != DUPLICATE:
                    raise
                # The group is ours, if a reply was lost, or a rival's. Its tags will tell once it is listed.
                raise CloudError("transient", error.code, error.message) from None
            self._api.just_made(made["GroupId"], NOT_FOUND)
            return {
                "GroupId": made["GroupId"],
                "GroupName": _name(ownership),
                "VpcId": vpc,
                "Tags": tagged[0]["Tags"],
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
            # One rule that is already in place fails the whole call.
            for rule in changed:
                self._change(region, group_id, action, [rule])


def groups_for(interface_kind: str, own_group: str, spec: CloudSpec) -> list[str]:
    """Returns an interface's security groups. One without an IP address does not get the user's."""
    return [own_group] if interface_kind == "efa-only" else [own_group, *spec.aws.security_group_ids]


def _name(ownership: Ownership) -> str:
    return f"pulumi-fleet-{ownership.fleet}"
