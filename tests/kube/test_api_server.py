"""The commands and `Client` against a real API server."""

import base64
import json
import socket
from pathlib import Path

import pytest
from kubernetes import client, config

from fleet_provider.errors import FleetError
from fleet_provider.schedulers.kubernetes.api import listed
from pulumi_fleet import Client, results
from tests.kube.api_server import USERS, running, token_of
from tests.kube.objects import GPU, container, node, pod, taint, write_kubeconfig
from tests.kube.test_kubeconfig import plugin
from tests.operating.helpers import NOT_READY, deployed, invoke
from tests.support.commands import pulumi_fleet, share

FILLERS = 500


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("kubernetes")) as server:
        server.let_list("reader", "nodes", "pods")
        server.let_list("nodes-only", "nodes")
        down = node("gpu-down", ready="False")
        down["status"]["conditions"][0]["message"] = "[red]down\x1b[2J\nlab: ready"
        l4 = {"cloud.google.com/gke-accelerator": "nvidia-l4"}
        nodes = [node("cpu", {"cpu": "4"}, {}), node("gpu-a"), node("gpu-cordoned", unschedulable=True), down]
        nodes.append(node("gpu-l4", {GPU: "2"}, l4, taints=[taint(GPU), taint("team", value="vision")]))
        # These fill the first page, so every pod that counts is on the second.
        for at in range(FILLERS):
            server.send("POST", "/api/v1/namespaces/default/pods", pod(f"a-{at}", "cpu", 0))
        for one in nodes:
            server.send("POST", "/api/v1/nodes", one)
        for one in (
            pod("train", "gpu-a", 1, initContainers=[container(1, "sidecar", restartPolicy="Always")]),
            pod("pulling", "gpu-a", 1, "Pending"),
            pod("leaving", "gpu-a", 2),
            pod("done", "gpu-a", 8, "Succeeded"),
            pod("crashed", "gpu-a", 8, "Failed"),
            pod("waiting", None, 8, "Pending"),
        ):
            server.add_pod(one)
        server.send("DELETE", "/api/v1/namespaces/default/pods/leaving")
        yield server


@pytest.fixture(autouse=True)
def contexts(server, kubeconfig):
    users = {user: (server.cluster, {"token": token_of(user)}) for user in USERS}
    write_kubeconfig(kubeconfig, "reader", expired=(server.cluster, {"token": "secret-of-old"}), **users)


def table(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_gpus_needs_no_stack():
    done = pulumi_fleet("gpus", "--context", "reader")
    assert done.stderr == ""
    assert table(done.stdout)[1:] == [
        "H100 k8s:reader 24 3 0 3",
        "L4 k8s:reader 2 2 0 2",
        "In reader, 2 of the free L4 are only for pods that tolerate team=vision.",
    ]
    assert "counted twice" in invoke("gpus", "--context=reader", "--context=admin").stderr
    assert "Did you mean H100?" in invoke("gpus", "--context", "reader", "--model", "H10O").stdout


def test_gpus_are_beside_the_fleets_and_a_context_that_fails_hides_none(sandbox, tmp_path):
    file = share(tmp_path / "lab.json", deployed("lab", ssh_config={"hosts": ["gpu1"]}))
    options = ["--from", file, "--model=H100", "--context=reader", "--context=expired", "--context=reader"]
    shown = invoke("gpus", *options, code=1)
    assert table(shown.stdout)[1:] == ["H100 lab 8 8 0 8", "H100 k8s:reader 24 3 0 3", "H100 (all) 32 11 0 8"]
    assert "expired is left out" in shown.stderr
    report = invoke("gpus", *options, "--json", code=1).json
    assert (report["free"], list(report["unread"])) == (11, ["expired"])
    assert [(row["fleet"], row.get("context")) for row in report["gpus"]] == [("lab", None), (None, "reader")]


def test_a_project_without_a_stack_only_warns(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: empty\nruntime: python\n")
    shown = invoke("gpus", "--context=reader", "--json")
    assert (shown.json["free"], "The fleets are left out" in shown.stderr) == (5, True)
    invoke("gpus", "--context=reader", "--stack=absent", code=1)


def test_without_the_right_to_list_pods_free_is_unknown():
    shown = invoke("gpus", "--context", "nodes-only")
    assert table(shown.stdout)[1] == "H100 k8s:nodes-only 24 unknown 8 unknown"
    assert 'cannot list resource "pods"' in " ".join(shown.stderr.split())
    report = invoke("gpus", "--context", "nodes-only", "--json").json
    assert (report["free"], report["unknown"], report["gpus"][0]["free"]) == (None, 10, None)
    assert [one["free"] for one in report["gpus"][0]["nodes"]] == [None, 0, 0]
    status = invoke("status", "--context", "nodes-only", code=NOT_READY)
    assert "gpu-a ready 8 H100 unknown unknown" in table(status.stdout)


def test_status_shows_who_holds_each_node():
    assert table(invoke("status", "--context", "reader", code=NOT_READY).stdout) == [
        "reader (Kubernetes): NOT READY: 1 not ready",
        "NODE STATUS GPUS FREE HELD BY",
        "gpu-a ready 8 H100 3 default/leaving (2, Terminating)",
        "default/pulling (1, Pending)",
        "default/train (2)",
        "gpu-cordoned cordoned 8 H100 0 -",
        "gpu-down not ready 8 H100 0 -",
        "gpu-l4 ready 2 L4 2 -",
        "gpu-down is not ready: [red]down [2J lab: ready",
        "gpu-l4 takes only pods that tolerate team=vision",
    ]
    report = invoke("status", "--context=reader", "--context=no-rights", "--json", code=NOT_READY).json
    assert report["contexts"][0]["nodes"][0]["pods"][2]["gpus"] == {"H100": 2}
    assert 'cannot list resource "nodes"' in report["unread"]["no-rights"]


def test_status_exits_with_0_once_every_node_is_ready(server):
    def report(ready):
        status = {"conditions": [{"type": "Ready", "status": ready, "message": message}]}
        server.send("PATCH", "/api/v1/nodes/gpu-down/status", {"status": status})

    message = server.send("GET", "/api/v1/nodes/gpu-down").json()["status"]["conditions"][0]["message"]
    report("True")
    try:
        assert invoke("status", "--context=reader").stdout.startswith("reader (Kubernetes): ready\n")
    finally:
        report("False")


def test_contexts_says_what_is_wrong_with_each(server, kubeconfig, tmp_path):
    good, token = server.cluster, {"token": token_of("reader")}
    inline = {
        "server": server.url,
        "certificate-authority-data": base64.b64encode(server.certificate.read_bytes()).decode(),
    }
    (tmp_path / "credential").write_text(json.dumps({"status": token}))
    pair = {
        "clientCertificateData": server.reader_certificate.decode(),
        "clientKeyData": server.reader_key.decode(),
    }
    (tmp_path / "pair").write_text(json.dumps({"status": pair}))
    (tmp_path / "reader.pem").write_bytes(server.reader_certificate + server.reader_key)
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mute, dead = (f"127.0.0.1:{one.getsockname()[1]}" for one in (silent, closed))
        cases = {
            "good": (good, token, True, None),
            "inline": (inline, plugin("cat credential"), True, None),
            "certificate": (
                good,
                {"client-certificate": "reader.pem", "client-key": "reader.pem"},
                True,
                None,
            ),
            "plugin-certificate": (good, plugin("cat pair"), True, None),
            "insecure": ({"server": server.url, "insecure-skip-tls-verify": True}, token, True, None),
            "expired": (good, {"token": "secret-of-old"}, True, "may have expired"),
            "anonymous": (good, {}, True, "system:anonymous"),
            "dead": ({"server": f"https://dev1:secret-of-url@{dead}"}, token, False, "Connection refused"),
            "dead-proxy": (good | {"proxy-url": f"http://{dead}"}, token, False, "Cannot reach the proxy"),
            "silent": ({"server": f"https://{mute}"}, token, False, "no answer in 10 s"),
            "untrusted": ({"server": server.url}, token, False, "certificate verify failed"),
            "typo": (
                {"server": "https://127.0.0.1:x", "insecure-skip-tls-verify": True},
                token,
                False,
                "not valid",
            ),
            "no-ca": (good | {"certificate-authority": "absent.crt"}, token, False, "absent.crt"),
            "no-token": (good, {"tokenFile": "absent"}, False, "No such file"),
            "two-lines": (good, {"token": "secret-of-\nsomeone"}, False, "token"),
            "hanging": (good, plugin("echo $$ >pid; exec sleep 600"), False, "sh, gave no answer in 10 s"),
        }
        before = write_kubeconfig(
            kubeconfig, "good", **{name: case[:2] for name, case in cases.items()}
        ).read_text()
        done = pulumi_fleet("contexts", "--json")
    found = {one["name"]: one for one in json.loads(done.stdout)["contexts"]}
    for name, (_, _, answers, error) in cases.items():
        assert (found[name]["answers"], found[name]["current"]) == (answers, name == "good"), found[name]
        assert error in found[name]["error"] if error else found[name]["error"] is None, found[name]
    assert ("secret-of" in done.stdout, done.stderr, kubeconfig.read_text()) == (False, "", before)
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_a_list_starts_over_when_its_page_token_expires(server, kubeconfig):
    firsts = []

    def name(item):
        if item["metadata"]["name"] == "a-0":
            firsts.append(item)
            if len(firsts) == 1:
                server.expire_page_tokens()
        return item["metadata"]["name"]

    api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig), persist_config=False))
    names = listed(api.list_pod_for_all_namespaces, name)
    assert (len(firsts), len(names), len(set(names))) == (2, FILLERS + 6, FILLERS + 6)


def test_the_client_does_the_same():
    with Client() as fleets:
        assert [one.name for one in fleets.contexts() if one.error] == ["expired", "no-rights"]
        assert fleets.gpus(model="L4", context=["reader", "nodes-only"]) == [
            results.ContextGpuCount(model="L4", context="reader", total=2, free=2, unknown=0),
            results.ContextGpuCount(model="L4", context="nodes-only", total=2, free=None, unknown=2),
        ]
        status = fleets.status(context="reader")
        assert (status.ready, status.contexts[0].nodes[0].pods[0].name) == (False, "leaving")
        with pytest.raises(FleetError, match=r"expired: .* refused the credentials"):
            fleets.gpus(context="expired")
