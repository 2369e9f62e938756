"""Decides which network and subnet each of a machine's interfaces joins."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.gcp.api import Api, each
from fleet_provider.clouds.gcp.paths import name_of, part_of, path_of
from fleet_provider.clouds.threads import Memo
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.spec import CloudSpec, GcpOptions

if TYPE_CHECKING:
    from google.cloud import compute_v1

_FOR_MACHINES = ("", "PRIVATE", "PRIVATE_RFC_1918")
_ROCE_PROFILE = "-vpc-roce"


@dataclass(frozen=True)
class Subnet:
    network: str
    path: str
    cidr: str


@dataclass(frozen=True)
class Interfaces:
    first: Subnet
    extra: tuple[Subnet, ...] = ()
    rdma: tuple[Subnet, ...] = ()
    warnings: tuple[str, ...] = ()


def host_project(options: GcpOptions, project: str) -> str:
    """Returns the project of the first network and the firewall rules. A shared VPC is in another one."""
    named = (part_of(link, "projects") for link in (options.network or "", *options.subnetworks))
    return next(filter(None, named), project)


class Networks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._memo = Memo()

    def interfaces(self, spec: CloudSpec, offer: Offer) -> Interfaces:
        options, name = spec.gcp, offer.machine.name
        first = self.first(options, offer.region)
        fabric = series.FABRICS.get(name)
        given = options.extra_networks or options.rdma_network
        if fabric is None or spec.placement != "cluster":
            why = f"{name} has no fast fabric" if fabric is None else "they need `placement: cluster`"
            unused = f"`gcp.extra_networks` and `gcp.rdma_network` are not used: {why}."
            return Interfaces(first, warnings=(unused,) if given else ())
        remedy = f"name {fabric.extra_networks} in `gcp.extra_networks`"
        remedy += " and a RoCE network in `gcp.rdma_network`" if fabric.rdma_nics else ""
        if not given:
            off = f"The fast fabric of {name} ({fabric.name}) is off. To turn it on, {remedy}."
            return Interfaces(first, warnings=(off,))
        if len(options.extra_networks) != fabric.extra_networks or bool(options.rdma_network) != bool(
            fabric.rdma_nics
        ):
            remedy += "" if fabric.rdma_nics else " and leave `gcp.rdma_network` out"
            raise CloudError("request", "WrongNetworkCount", f"For the fast fabric of {name}, {remedy}.")
        extra = self.extra(spec, offer.region)
        if len({subnet.network for subnet in (first, *extra)}) <= len(extra):
            why = "Each interface needs its own network, but `gcp.extra_networks` repeats one."
            raise CloudError("request", "RepeatedNetwork", why)
        rdma = self._rdma(options.rdma_network, offer, fabric.rdma_nics) if options.rdma_network else ()
        return Interfaces(first, extra, rdma)

    def first(self, options: GcpOptions, region: str) -> Subnet:
        return self._memo.get((options, region), lambda: self._first(options, region))

    def path(self, options: GcpOptions) -> str:
        """Returns the network of the first interface, which is the same in every region."""
        host = host_project(options, self._api.project)
        if options.network or not options.subnetworks:
            return self._network_path(options.network or "default", host)
        listed = self._memo.get(
            ("subnets", host),
            lambda: self._api.everywhere("Subnetworks.aggregated_list", "subnetworks", project=host),
        )
        for link in options.subnetworks:
            for subnet in listed:
                if subnet.name == name_of(link) and part_of(link, "regions") in (
                    None,
                    name_of(subnet.region),
                ):
                    return path_of(subnet.network)
        why = f"None of `gcp.subnetworks` ({', '.join(options.subnetworks)}) exists in project {host}."
        raise CloudError("request", "NoSubnetwork", why)

    def extra(self, spec: CloudSpec, region: str) -> tuple[Subnet, ...]:
        names = spec.gcp.extra_networks if spec.placement == "cluster" else ()
        host = host_project(spec.gcp, self._api.project)
        paths = [self._network_path(name, host) for name in names]
        if foreign := [path for path in paths if part_of(path, "projects") != host]:
            why = f"{foreign[0]} must be in project {host}, with the first network and the fleet's rules."
            raise CloudError("request", "ForeignNetwork", why)
        return tuple(each(lambda path: self._subnets(path, region)[0], paths))

    def _first(self, options: GcpOptions, region: str) -> Subnet:
        host = host_project(options, self._api.project)
        network = self._network_path(options.network or "default", host)
        if not options.subnetworks:
            return self._subnets(network, region)[0]
        for link in options.subnetworks:
            if subnet := self._named_subnet(link, host, region):
                if part_of(subnet.network, "projects") != host or (
                    options.network and subnet.network != network
                ):
                    why = f"{link} is in {subnet.network}. All of `gcp.subnetworks` must be in `gcp.network`."
                    raise CloudError("request", "ForeignSubnetwork", why)
                return subnet
        why = f"None of `gcp.subnetworks` ({', '.join(options.subnetworks)}) exists in {region}."
        raise CloudError("not-offered", "NoSubnetwork", why)

    def _named_subnet(self, link: str, host: str, region: str) -> Subnet | None:
        stated = part_of(link, "regions")
        if stated not in (None, region):
            return None
        # A bare name may be meant for another region; a path into this one must exist.
        look_up = self._api.get if stated else self._api.find
        project = part_of(link, "projects") or host
        found = look_up("Subnetworks.get", project=project, region=region, subnetwork=name_of(link))
        return _subnet(found) if found else None

    def _rdma(self, name: str, offer: Offer, count: int) -> tuple[Subnet, ...]:
        path = self._network_path(name, self._api.project)
        zone, is_roce, _ = name_of(self._network(path).network_profile).partition(_ROCE_PROFILE)
        if not is_roce:
            why = f"`gcp.rdma_network` {name} must have the network profile {offer.zone}{_ROCE_PROFILE}."
            raise CloudError("request", "NotRoce", why)
        if zone != offer.zone:
            raise CloudError("not-offered", "RoceZone", f"`gcp.rdma_network` {name} serves only {zone}.")
        subnets = self._subnets(path, offer.region)
        if len(subnets) < count:
            why = f"{offer.machine.name} needs {count} subnets in `gcp.rdma_network`, not {len(subnets)}."
            raise CloudError("request", "WrongNetworkCount", why)
        return subnets[:count]

    def _subnets(self, network: str, region: str) -> tuple[Subnet, ...]:
        """Returns the network's subnets in the region, sorted by name. Raises if there are none."""
        self._network(network)
        project = part_of(network, "projects")
        listed = self._memo.get(
            (project, region), lambda: self._api.items("Subnetworks.list", project=project, region=region)
        )
        usable = (_subnet(subnet) for subnet in listed if subnet.purpose in _FOR_MACHINES)
        if found := sorted((s for s in usable if s.network == network), key=lambda subnet: subnet.path):
            return tuple(found)
        raise CloudError("not-offered", "NoSubnetwork", f"{network} has no subnet in {region}.")

    def _network(self, path: str) -> "compute_v1.Network":
        request = {"project": part_of(path, "projects"), "network": name_of(path)}
        found: compute_v1.Network | None = self._memo.get(
            path, lambda: self._api.find("Networks.get", **request)
        )
        if found is None:
            why = f"The network {path} does not exist. Create it, or name another under `gcp`."
            raise CloudError("request", "notFound", why)
        return found

    @staticmethod
    def _network_path(link: str, project: str) -> str:
        return f"projects/{part_of(link, 'projects') or project}/global/networks/{name_of(link)}"


def _subnet(described: "compute_v1.Subnetwork") -> Subnet:
    return Subnet(path_of(described.network), path_of(described.self_link), described.ip_cidr_range)
