import asyncio
import re
import socket

import asyncssh
import pytest

from tests.sandbox.gcp.client import (
    GPU_IMAGE,
    PUBLIC,
    SPOT,
    ZONE,
    boot_disk,
    machine,
    metadata,
    outcome,
    reserved,
)

ATTRIBUTES = {"enable-guest-attributes": "TRUE"}


def booted(cloud):
    (vm,) = cloud.gcp.instances()
    vm.guest.wait_until_booted()
    return vm


def host_keys(cloud):
    return cloud.vm("get_guest_attributes", query_path="hostkeys/").query_value.items


def answers(cloud, address):
    with socket.socket() as connection:
        return connection.connect_ex((address, cloud.sandbox.guests.port)) == 0


def test_a_vm_takes_its_users_key_and_proves_the_host_key_that_the_api_gave(cloud):
    key = asyncssh.generate_private_key("ssh-ed25519")
    user_data = f"#cloud-config\nssh_authorized_keys: [{key.export_public_key().decode().strip()}]"
    items = metadata(ATTRIBUTES | {"user-data": user_data})
    cloud.add_firewall()
    cloud.launch(
        machine(
            "g2-standard-4", networkInterfaces=PUBLIC, metadata=items, disks=boot_disk(sourceImage=GPU_IMAGE)
        )
    )
    booted(cloud)
    (published,) = host_keys(cloud)
    assert published.value in cloud.vm("get_serial_port_output").contents

    async def list_gpus():
        async with asyncssh.connect(
            cloud.vm().network_interfaces[0].access_configs[0].nat_i_p,
            cloud.sandbox.guests.port,
            username="ubuntu",
            client_keys=[key],
            known_hosts=([asyncssh.import_public_key(f"{published.key} {published.value}")], [], []),
            config=None,
        ) as connection:
            return (await connection.run("nvidia-smi --query-gpu=name --format=csv,noheader")).stdout

    assert asyncio.run(list_gpus()) == "NVIDIA L4\n"


@pytest.mark.parametrize(
    ("rule", "is_open"),
    [
        ({}, True),
        ({"targetTags": ["fleet"], "allowed": [{"IPProtocol": "tcp", "ports": ["20-30"]}]}, True),
        ({"targetTags": ["other"]}, False),
        ({"sourceTags": ["fleet"]}, False),
        ({"network": "global/networks/private"}, False),
        ({"allowed": [{"IPProtocol": "tcp", "ports": ["80"]}]}, False),
        ({"disabled": True}, False),
    ],
)
def test_the_external_address_answers_only_while_a_rule_admits_ssh(cloud, rule, is_open):
    cloud.launch({"networkInterfaces": PUBLIC, "tags": {"items": ["fleet"]}})
    address = booted(cloud).external_ip
    cloud.add_firewall(**rule)
    assert answers(cloud, address) == is_open
    cloud.change("Firewalls.delete", firewall="ssh")
    assert not answers(cloud, address)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, "409 alreadyExists"),
        ({"priority": 70000}, "400.*priority"),
        ({"sourceRanges": ["office"]}, "400.*CIDR"),
        ({"sourceRanges": ["0.0.0.0/0", "::/0"]}, "400.*Mixture"),
        ({"allowed": [{"IPProtocol": "all", "ports": ["1"]}]}, "400.*Ports may only"),
        ({"allowed": [{"IPProtocol": "tcp", "ports": ["9-1"]}]}, "400.*range of ports"),
        ({"network": "global/networks/rdma"}, "400.*RoCE"),
        ({"denied": [{"IPProtocol": "tcp"}]}, "400 sandboxNotModelled"),
    ],
)
def test_a_bad_firewall_rule_is_refused(cloud, rule, expected):
    cloud.add_firewall()
    assert re.match(expected, outcome(lambda: cloud.add_firewall(**rule)))


def test_a_patch_changes_only_the_fields_that_it_names(cloud):
    cloud.add_firewall(targetTags=["fleet"])
    cloud.change("Firewalls.patch", firewall="ssh", firewall_resource={"source_ranges": ["192.0.2.0/24"]})
    rule = cloud.call("Firewalls.get", firewall="ssh")
    assert (rule.source_ranges, rule.target_tags) == (["192.0.2.0/24"], ["fleet"])


def test_guest_attributes_enabled_after_boot_hold_no_host_keys(cloud):
    cloud.launch()
    booted(cloud)
    assert outcome(lambda: host_keys(cloud)).startswith("400")
    cloud.vm(
        "set_metadata",
        metadata_resource={**metadata(ATTRIBUTES), "fingerprint": cloud.vm().metadata.fingerprint},
    )
    assert outcome(lambda: host_keys(cloud)).startswith("404")


@pytest.mark.parametrize(
    ("method", "field", "body"),
    [
        (
            "set_labels",
            "instances_set_labels_request_resource",
            lambda vm: {"labels": {"a": "b"}, "label_fingerprint": vm.label_fingerprint},
        ),
        ("set_tags", "tags_resource", lambda vm: {"items": ["a"], "fingerprint": vm.tags.fingerprint}),
        (
            "set_metadata",
            "metadata_resource",
            lambda vm: {**metadata({"a": "b"}), "fingerprint": vm.metadata.fingerprint},
        ),
    ],
)
def test_a_fingerprint_is_good_for_one_change(cloud, method, field, body):
    cloud.launch()
    request = {field: body(cloud.vm())}
    assert outcome(lambda: cloud.vm(method, **request)) == "ok"
    assert outcome(lambda: cloud.vm(method, **request)).startswith("412 conditionNotMet")


def test_a_stopped_vm_gives_up_its_address_and_its_place(cloud):
    cloud.launch(reserved("h100-plain", networkInterfaces=PUBLIC))
    first_address = booted(cloud).external_ip
    assert "discard-local-ssd" in outcome(lambda: cloud.vm("stop"))
    assert "only available in beta" in outcome(lambda: cloud.vm("stop", discard_local_ssd=False))
    cloud.vm("stop", discard_local_ssd=True)
    assert cloud.vm().status == "TERMINATED"
    cloud.launch(reserved("h100-plain"), 4, prefix="other")
    assert "does not have available resources" in outcome(lambda: cloud.vm("start"))
    cloud.gcp.delete_instance("other-0")
    assert outcome(lambda: cloud.vm("start")) == outcome(lambda: cloud.vm("reset")) == "ok"
    assert cloud.gcp.instances()[0].external_ip not in (None, first_address)


def test_poweroff_only_stops_a_vm(cloud):
    cloud.launch({"scheduling": SPOT})
    booted(cloud).guest.power_off()
    assert cloud.vm().status == "TERMINATED"


@pytest.mark.parametrize(("action", "left"), [("DELETE", []), ("STOP", ["TERMINATED"])])
def test_preemption_follows_the_termination_action(cloud, action, left):
    cloud.launch({"scheduling": {**SPOT, "instanceTerminationAction": action}})
    cloud.gcp.control("preempt-instance", {"name": "vm-0"})
    assert [vm.status for vm in cloud.gcp.instances()] == left


def test_a_disk_without_auto_delete_is_left_behind(cloud):
    cloud.launch({"disks": boot_disk(auto_delete=False)})
    cloud.vm("delete")
    assert outcome(cloud.vm).startswith("404 notFound")
    assert cloud.gcp.leftovers() == [f"projects/team-a/zones/{ZONE}/disks/vm-0"]
    disk = {"zone": ZONE, "disk": "vm-0"}
    labels = {"labels": {"a": "b"}, "label_fingerprint": cloud.call("Disks.get", **disk).label_fingerprint}
    cloud.change("Disks.set_labels", zone=ZONE, resource="vm-0", zone_set_labels_request_resource=labels)
    assert cloud.call("Disks.get", **disk).labels == {"a": "b"}


def test_a_protected_vm_cannot_be_deleted(cloud):
    cloud.launch()
    cloud.gcp.control("protect-instance", {"name": "vm-0"})
    assert "protected against deletion" in outcome(lambda: cloud.vm("delete"))
    cloud.gcp.protect_instance("vm-0", protected=False)
    assert outcome(lambda: cloud.vm("delete")) == "ok"
    assert cloud.gcp.leftovers() == []
