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
    has_ipv4: bool


@dataclass(frozen=True)
class Interfaces:
    first: Subnet
    extra: tuple[Subnet, ...] = ()
    rdma: tuple[Subnet, ...] = ()
    warnings: tuple[str, ...] = ()


def host_project(options: GcpOptions, api: Api) -> str:
    """Returns the project of the first network and the firewall rules. A shared VPC is in another one."""
    named = (part_of(link, "projects") for link in (options.network or "", *options.subnetworks))
    return api.project_id(next(filter(None, named), api.project))


class Networks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._memo = Memo()

    def interfaces(self, spec: CloudSpec, offer: Offer) -> Interfaces:
        options, name = spec.gcp, offer.machine.name
        first = self.first(options, offer.region)
        fabric = series.fabric_of(name)
        given = options.extra_networks or options.rdma_network
        if fabric is None or spec.placement != "cluster":
            why = f"{name} has no fast fabric" if fabric is None else "they need `placement: cluster`"
            unused = f"`gcp.extra_networks` and `gcp.rdma_network` are not used: {why}."
            return Interfaces(first, warnings=(unused,) if given else ())
        remedy = f"name {fabric.extra_networks} in `gcp.extra_networks`"
        remedy += " and a RoCE network in `gcp.rdma_network`" if fabric.rdma_nics else ""
        if not given:
            off = f"The fast fabric of {name} ({fabric.name}) is off. To turn it on, {remedy}."
            # The GPUs of one NVLink domain reach each other without it.
            return Interfaces(first, warnings=() if offer.machine.nvlink_domain else (off,))
        if len(options.extra_networks) != fabric.extra_networks or bool(options.rdma_network) != bool(
            fabric.rdma_nics
        ):
            remedy += "" if fabric.rdma_nics else " and leave `gcp.rdma_network` out"
            raise CloudError("request", "WrongNetworkCount", f"For the fast fabric of {name}, {remedy}.")
        extra = self.extra(spec, offer.region)
        if len({subnet.network for subnet in (first, *extra)}) <= len(extra):
            why = "Each interface needs its own network, but `gcp.extra_networks` repeats one."
            raise CloudError("request", "RepeatedNetwork", why)
        if options.rdma_network:
            path = self._rdma_path(options.rdma_network, options)
            return Interfaces(first, extra, self._rdma(path, offer, fabric.rdma_nics))
        slow = (
            f"The default image lacks the kernel support for {fabric.name}, so NCCL will use plain TCP on "
            f"the first interface. Set `gcp.image` to an image that is built for {name}."
        )
        return Interfaces(first, extra, warnings=() if options.image else (slow,))

    def first(self, options: GcpOptions, region: str) -> Subnet:
        return self._memo.get((options, region), lambda: self._first(options, region))

    def path(self, options: GcpOptions) -> str:
        """Returns the network of the first interface, which is the same in every region."""
        host = host_project(options, self._api)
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
        host = host_project(spec.gcp, self._api)
        paths = [self._network_path(name, host) for name in names]
        if foreign := [path for path in paths if part_of(path, "projects") != host]:
            why = f"{foreign[0]} must be in project {host}, with the first network and the fleet's rules."
            raise CloudError("request", "ForeignNetwork", why)
        return tuple(each(lambda path: self._subnets(path, region)[0], paths))

    def _first(self, options: GcpOptions, region: str) -> Subnet:
        host = host_project(options, self._api)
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

    def _rdma_path(self, link: str, options: GcpOptions) -> str:
        """A bare name is looked for beside the other networks first, and then in the machines' project."""
        shared = self._network_path(link, host_project(options, self._api))
        return shared if self._find_network(shared) else self._network_path(link, self._api.project)

    def _rdma(self, path: str, offer: Offer, count: int) -> tuple[Subnet, ...]:
        name, profile = name_of(path), name_of(self._network(path).network_profile)
        is_metal = series.is_metal(offer.machine.name)
        ending = f"{_ROCE_PROFILE}-metal" if is_metal else _ROCE_PROFILE
        if not profile.endswith(ending):
            why = f"`gcp.rdma_network` {name} must have the network profile {offer.zone}{ending}."
            raise CloudError("request", "NotRoce", why)
        if (zone := profile.removesuffix(ending)) != offer.zone:
            raise CloudError("not-offered", "RoceZone", f"`gcp.rdma_network` {name} serves only {zone}.")
        if is_metal:  # Google makes one subnet for all the cards.
            return self._subnets(path, offer.region, needs_ipv4=False)[:1] * count
        subnets = self._subnets(path, offer.region)
        if len(subnets) < count:
            why = f"{offer.machine.name} needs {count} subnets in `gcp.rdma_network`, not {len(subnets)}."
            raise CloudError("request", "WrongNetworkCount", why)
        return subnets[:count]

    def _subnets(self, network: str, region: str, *, needs_ipv4: bool = True) -> tuple[Subnet, ...]:
        """Returns the network's subnets in the region, sorted by name. Raises if there are none."""
        self._network(network)
        project = part_of(network, "projects")
        listed = self._memo.get(
            (project, region), lambda: self._api.items("Subnetworks.list", project=project, region=region)
        )
        usable = (_subnet(subnet) for subnet in listed if subnet.purpose in _FOR_MACHINES)
        own = sorted((s for s in usable if s.network == network), key=lambda subnet: subnet.path)
        if found := tuple(subnet for subnet in own if subnet.has_ipv4 or not needs_ipv4):
            return found
        what = "subnet with IPv4" if own else "subnet"
        raise CloudError("not-offered", "NoSubnetwork", f"{network} has no {what} in {region}.")

    def _find_network(self, path: str) -> "compute_v1.Network | None":
        request = {"project": part_of(path, "projects"), "network": name_of(path)}
        return self._memo.get(path, lambda: self._api.find("Networks.get", **request))

    def _network(self, path: str) -> "compute_v1.Network":
        if (found := self._find_network(path)) is None:
            why = f"The network {path} does not exist. Create it, or name another under `gcp`."
            raise CloudError("request", "notFound", why)
        return found

    def _network_path(self, link: str, project: str) -> str:
        owner = self._api.project_id(part_of(link, "projects") or project)
        return f"projects/{owner}/global/networks/{name_of(link)}"


def _subnet(described: "compute_v1.Subnetwork") -> Subnet:
    has_ipv4 = described.stack_type != "IPV6_ONLY"
    return Subnet(path_of(described.network), path_of(described.self_link), described.ip_cidr_range, has_ipv4)
