"""Gathers all that `doctor` says about each node of a fleet."""

from collections.abc import Iterator, Mapping

from fleet_provider.model.findings import Finding, Verdict
from fleet_provider.model.nodes import Node
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.signals import Unread
from fleet_provider.planning.nodes.checks import signal_findings
from fleet_provider.planning.nodes.health import FaultKind, health_of, mount_paths
from fleet_provider.planning.nodes.mount_checks import mount_findings
from fleet_provider.planning.nodes.peers import peer_findings
from fleet_provider.spec import Spec

_FAULTS: Mapping[FaultKind, tuple[str, Verdict, str]] = {
    "claim": ("Claim", "failure", "Run `pulumi up --refresh`, which claims the host again."),
    "gpu": (
        "GPUs",
        "failure",
        "Reboot the node once its work has ended. If `nvidia-smi` or `amd-smi` still fails there, "
        "install the driver again, or have the card replaced.",
    ),
    "address": (
        "Address",
        "failure",
        "Give the host its address back, or set its `internal_ip`. Then run `pulumi up --refresh`.",
    ),
    "unseen": ("Tools", "failure", "Restart what hangs, or reboot the node once its work has ended."),
    "unprepared": (
        "Setup",
        "warning",
        "Wait for its launch. If that was cut short, run `pulumi up --refresh`.",
    ),
}


def diagnose(
    seen: FleetObservation[Spec], maintenance: Mapping[int, str | Unread]
) -> dict[int, tuple[Finding, ...]]:
    """Returns each node's findings, by its number. `maintenance` has "" where none is scheduled."""
    record, differences = seen.record, peer_findings(seen.probes)
    return {
        node.num: (
            *_of_node(record, node, seen.probes.get(node.num)),
            *differences.get(node.num, ()),
            *([_maintenance(maintenance[node.num])] if node.num in maintenance else ()),
        )
        for node in record.nodes
    }


def _of_node(record: FleetRecord[Spec], node: Node, probe: ProbeResult | None) -> Iterator[Finding]:
    health = health_of(node, probe, record)
    if health.power == "gone":
        # A cloud fleet may do without the node, as it does when it has shrunk.
        verdict: Verdict = "failure" if node.backend == "ssh" else "warning"
        remedy = "`pulumi preview --refresh` shows what `up` would do about it."
        yield Finding("Node", verdict, f"it is missing: {health.reason}", remedy)
    elif health.power == "stopped":
        yield Finding("Node", "not checked", "it is stopped", "`pulumi-fleet start` starts it.")
    elif not health.reachable:
        remedy = "See that it is on, and that `pulumi-fleet ssh` gets you in."
        yield Finding("Node", "failure", f"it is unreachable: {health.reason}", remedy)
    elif probe is None:
        yield Finding("Node", "not checked", "nothing logs in to it", 'Set readiness="ssh" to allow that.')
    else:
        for kind, detail in health.faults.items():
            if kind not in ("signals", "mount"):
                check, verdict, remedy = _FAULTS[kind]
                yield Finding(check, verdict, detail, remedy)
        if probe.inventory.gpus and "gpu" not in health.faults:
            yield Finding("GPUs", "ok")
        elif node.gpu_count and "gpu" not in health.faults:
            detail, remedy = "no tool on the node shows its cards", "Use an image that has their driver."
            yield Finding("GPUs", "not checked", detail, remedy)
        # A corrupt infoROM has a check of its own.
        for said in (said for said in probe.inventory.gpu_warnings if "infoROM" not in said):
            yield Finding(
                "GPU tool", "warning", said, "Jobs can run. Look the message up in the tool's manual."
            )
        yield from signal_findings(probe)
        yield from mount_findings(probe, mount_paths(record.spec))


def _maintenance(notice: str | Unread) -> Finding:
    if isinstance(notice, Unread):
        return Finding("Maintenance", "not checked", notice.why, "`pulumi-fleet check` says what is missing.")
    if notice:
        remedy = "Save the node's work before then. `pulumi-fleet cordon` keeps new jobs off it."
        return Finding("Maintenance", "warning", notice, remedy)
    return Finding("Maintenance", "ok")
