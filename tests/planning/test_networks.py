from ipaddress import ip_interface

import pytest

from fleet_provider.model.probe_result import Address, Inventory
from fleet_provider.planning.nodes.internal_ips import choose_addresses
from fleet_provider.spec import load_spec


def inventory(text):
    """From words such as `10.0.0.1/24` and `docker0=172.17.0.1/16`."""
    addresses = []
    for word in text.split():
        name, _, address = word.rpartition("=")
        parsed = ip_interface(address)
        addresses.append(Address(name or "eth0", str(parsed.ip), parsed.network.prefixlen))
    return Inventory(None, None, None, addresses=tuple(addresses))


def choose(*own, placement="cluster", network=None, given=None, settled=None, staying=()):
    names = [f"host{number}" for number in range(len(own) + len(staying))]
    hosts = [{"hostname": name, "internal_ip": given and given[at]} for at, name in enumerate(names)]
    spec = load_spec({"placement": placement, "ssh_config": {"network": network, "hosts": hosts}})
    seen = dict(zip(spec.hosts, map(inventory, own), strict=False))
    others = dict(zip(spec.hosts[len(own) :], staying, strict=True))
    chosen = choose_addresses(spec, seen, settled, others)
    assert choose_addresses(spec, dict(reversed(seen.items())), settled, others).ips == chosen.ips
    return chosen


@pytest.mark.parametrize(
    ("own", "options", "ips"),
    [
        (["8.8.8.1/24 10.0.0.1/24", "8.8.8.2/24 10.0.0.2/24"], {}, ["10.0.0.1", "10.0.0.2"]),
        (["10.1.0.1/24 10.2.0.1/24", "10.2.0.2/24 10.1.0.2/24"], {}, ["10.1.0.1", "10.1.0.2"]),
        (["cni0=10.1.0.1/16 10.2.0.1/24", "cni0=10.1.0.2/16 10.2.0.2/24"], {}, ["10.2.0.1", "10.2.0.2"]),
        (["10.0.2.15/24 10.2.0.1/24", "10.0.2.15/24 10.2.0.2/24"], {}, ["10.2.0.1", "10.2.0.2"]),
        (["169.254.0.1/16 100.64.0.1/10", "169.254.0.2/16 100.64.0.2/10"], {}, ["100.64.0.1", "100.64.0.2"]),
        (["br0=10.0.0.1/24", "br0=10.0.0.2/24"], {}, ["10.0.0.1", "10.0.0.2"]),
        (["10.0.0.1/32", "10.0.0.2/24"], {}, ["10.0.0.1", "10.0.0.2"]),
        (["8.8.8.8/24"], {}, [None]),
        (["8.8.8.1/24 fd00::1/64", "8.8.8.2/24 fd00::2/64"], {}, ["fd00::1", "fd00::2"]),
        (["10.0.0.1/24 fd00::1/64", "10.0.0.2/24 fd00::2/64"], {}, ["10.0.0.1", "10.0.0.2"]),
        (["10.0.0.1/24 fd00::1/64", "fd00::2/64"], {"network": "fd00::/8"}, ["fd00::1", "fd00::2"]),
        (["10.1.0.1/24", "10.2.0.1/24", ""], {"placement": "any"}, ["10.1.0.1", "10.2.0.1", None]),
        (["10.0.0.1/32", "10.0.0.2/32"], {"network": "10.0.0.0/8"}, ["10.0.0.1", "10.0.0.2"]),
        (
            [
                "docker0=172.17.0.1/16 172.20.0.1/24",
                "172.18.0.1/16 172.20.0.2/24",
                "172.18.0.1/16 172.20.0.3/24",
            ],
            {"network": "172.16.0.0/12"},
            ["172.20.0.1", "172.20.0.2", "172.20.0.3"],
        ),
        (["10.0.0.1/24 10.1.0.1/24", ""], {"given": ["10.1.0.1", "10.1.0.2"]}, ["10.1.0.1", "10.1.0.2"]),
        (["10.1.0.2/24 10.2.0.2/24"], {"settled": "10.2.0.0/24", "staying": ["10.2.0.1"]}, ["10.2.0.2"]),
        (
            ["10.1.0.2/24"],
            {"settled": "10.2.0.0/24", "staying": ["10.2.0.1"], "placement": "any"},
            ["10.1.0.2"],
        ),
        (["10.1.0.1/24", "10.1.0.2/24"], {"settled": "10.2.0.0/24"}, ["10.1.0.1", "10.1.0.2"]),
    ],
)
def test_each_host_gets_the_address_that_the_others_can_use(own, options, ips):
    chosen = choose(*own, **options)
    assert (list(chosen.ips.values()), chosen.problems) == (ips, ())


@pytest.mark.parametrize(
    ("own", "options", "words"),
    [
        (
            ["10.1.0.1/24", "10.2.0.1/24"],
            {},
            "no private network (host0 has 10.1.0.1/24; host1 has 10.2.0.1/24)",
        ),
        (["10.0.2.15/24", "10.0.2.15/24"], {}, "nor does an address that two hosts have"),
        (["10.0.2.15/24", "10.0.2.15/24"], {"network": "10.0.0.0/8"}, "10.0.2.15: host0, host1"),
        (["192.168.0.1/24"], {"network": "10.0.0.0/8", "placement": "any"}, "it has 192.168.0.1/24"),
        (["10.0.0.1/24"], {"given": ["10.0.0.9"]}, "host0 does not have the internal_ip 10.0.0.9"),
        (["10.1.0.2/24"], {"settled": "10.2.0.0/24", "staying": ["10.2.0.1"]}, "of its own in 10.2.0.0/24"),
        (["10.2.0.1/24"], {"settled": "10.2.0.0/24", "staying": ["10.2.0.1"]}, "of its own in 10.2.0.0/24"),
        (["10.1.0.2/24"], {"staying": [None]}, "no private network (host1 uses none"),
    ],
)
def test_an_address_that_cannot_work_is_refused_with_what_the_hosts_have(own, options, words):
    [problem] = choose(*own, **options).problems
    assert words in problem
