"""Odd cards, masks and addresses, through the commands and a real SSH server."""

import pytest

from fleet_provider.planning.drift import drift
from tests.lifecycle.ssh.helpers import give_addresses
from tests.operating.helpers import NOT_READY, invoke
from tests.support.commands import share
from tests.support.gpu_tools import A40, T400, amd_smi, nvidia_smi
from tests.support.job_fleets import cluster, deployed


def test_a_mixed_host_is_shown_and_used_by_card(rack):
    host, warning = rack.add("a"), "WARNING: infoROM is corrupted at gpu 0000:07:00.0"
    host.put_tool("nvidia-smi", nvidia_smi(T400, A40, A40, remark=warning, code=14))
    source = "--from", share(rack.directory / "f.json", deployed(**cluster(rack, host)))
    shown = invoke("status", *source).stdout
    assert "1 T400, 2 A40" in shown and "infoROM is corrupted" in shown
    assert "1 of 1 T400, 2 of 2 A40" in invoke("select", "--gpu=A40:2", *source).stdout
    assert "Did you mean A40?" in invoke("select", "--gpu=A400", *source, code=1).stderr
    assert "Did you mean A40-48GB?" in invoke("select", "--gpu=A40-24GB", *source, code=1).stderr
    assert "[1,2]" in invoke("run", "--gpu=A40:2", *source, "--", "echo [$CUDA_VISIBLE_DEVICES]").stdout


def test_a_job_inherits_no_mask_from_its_login_or_the_fleet(rack):
    host = rack.add("a", rc="export ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=3")
    masked = '#!/bin/sh\n[ -z "$ROCR_VISIBLE_DEVICES" ] || exit 1\n'
    host.put_tool("amd-smi", masked + amd_smi(2, hip_ids=[1, 0]))
    file = share(rack.directory / "f.json", deployed(**cluster(rack, host, env={"GPU_DEVICE_ORDINAL": "0"})))
    said = invoke("run", "--gpu=1", "--from", file, "--", "env | grep -E 'VISIBLE|ORDINAL' | sort").stdout
    assert [word for word in said.split() if "=" in word] == [
        "CUDA_VISIBLE_DEVICES=1",
        "HIP_VISIBLE_DEVICES=1",
    ]
    asked = "--env=ROCR_VISIBLE_DEVICES=1,0", "--from", file, "--", "echo [$ROCR_VISIBLE_DEVICES]"
    assert "[1,0]" in invoke("run", *asked).stdout


def test_a_new_internal_address_is_shown_used_and_saved(rack):
    a, b = rack.add("a"), rack.add("b")
    lab = deployed(**cluster(rack, a, b))
    before, source = lab.record, ("--from", share(rack.directory / "f.json", lab))
    give_addresses(a, docker0="10.77.3.1/24", eth1="10.77.0.99/16")
    assert "new internal address, 10.77.0.99" in invoke("status", *source).stdout
    said = invoke("run", "--nodes=2", *source, "--", "echo $MASTER_ADDR").stdout
    assert said.count("10.77.0.99") == 2
    lab.refresh()
    assert lab.instances[0]["internal_ip"] == "10.77.0.99"
    assert list(drift(before, lab.record)) == [
        f"{before.name}-0 has the internal address 10.77.0.99 now, and had {a.internal_ip}"
    ]


@pytest.mark.parametrize("is_given", [False, True])
def test_a_host_that_loses_the_address_it_needs_is_degraded_until_it_has_it_again(rack, is_given):
    hosts = rack.add("a"), rack.add("b")
    fields, own = cluster(rack, *hosts), hosts[0].internal_ip
    for entry, host in zip(fields["ssh_config"]["hosts"], hosts, strict=True):
        entry["internal_ip"] = host.internal_ip if is_given else None
    lab = deployed(**fields)
    source = "--from", share(rack.directory / "f.json", lab)
    give_addresses(hosts[0], eth0="10.77.0.99/16" if is_given else "192.168.0.9/24")
    assert f"no longer has its internal address, {own}" in invoke("status", *source, code=NOT_READY).stdout
    assert "1 degraded" in invoke("select", "--nodes=2", *source, code=1).stderr
    lab.refresh()
    assert (lab.statuses[0], lab.instances[0]["internal_ip"]) == ("degraded", None)
    give_addresses(hosts[0], eth0=f"{own}/16")
    lab.refresh()
    assert (lab.statuses[0], lab.instances[0]["internal_ip"]) == ("idle", own)
