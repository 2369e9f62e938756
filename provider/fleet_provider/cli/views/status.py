"""What `status` says of one fleet: as JSON, and as text made from that JSON."""

from datetime import datetime
from typing import Any

from fleet_provider.cli.console import print_table, say
from fleet_provider.cli.views import ray_status
from fleet_provider.lifecycle.network_check import NetworkCheck
from fleet_provider.lifecycle.outputs import instance, public_outputs
from fleet_provider.model.nodes import Node
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, dollars, moment, plain_cause, some
from fleet_provider.planning.nodes.free_gpus import busy_blocks
from fleet_provider.planning.nodes.health import judged, last_moment, obstacles, span
from fleet_provider.spec import Spec

Report = dict[str, Any]
_MOST_PATHS_SHOWN = 20


def report(
    stack: str, seen: FleetObservation[Spec], network: NetworkCheck | None, now: datetime, *, cached: bool
) -> Report:
    record = judged(seen.record, seen.probes)
    end = last_moment(record)
    problems = obstacles(record, seen.probes)
    if cached and record.status == "active" and record.reservation and end and end <= now:
        problems.append("its reservation has ended")
    if seen.unasked and not seen.probes and not problems:
        problems.append("neither the cloud nor a node could be asked")
    if network and network.faults:
        problems.append(f"{counted(len(network.faults), 'path')} failed")
    elif network and network.possible and not network.tried:
        problems.append("no path could be tried")
    outputs = public_outputs(record)
    return {
        "name": record.name,
        "stack": stack,
        "ready": not problems,
        "problems": problems,
        **{name: outputs[name] for name in ("status", "price_per_hour", "starts_at")},
        "reservation": record.reservation and record.reservation.reference,
        "usable_until": end and end.isoformat(),
        "seconds_left": end and max(int((end - now).total_seconds()), 0),
        "cloud_error": seen.unasked or None,
        "instances": [_node(record, node, seen.probes.get(node.num), cached) for node in record.nodes],
        "network": network and _network(network),
    }


def _node(record: FleetRecord[Spec], node: Node, probe: ProbeResult | None, cached: bool) -> Report:
    cordon = probe and probe.cordon
    is_untried = cached or (probe is None and node.status != "unreachable")
    return instance(record, node) | {
        "reachable": None if is_untried else probe is not None,
        "blocks_in_use": probe and len(busy_blocks(node, probe)),
        "cordon": cordon and {"by": cordon.by, "reason": cordon.reason},
    }


def _network(check: NetworkCheck) -> Report:
    failed = [{"from": start, "to": end, "reason": why} for (start, end), why in check.faults.items()]
    counts = {"paths": check.possible, "tried": check.tried, "ssh_port_only": check.ssh_port_only}
    return {**counts, "failed": failed}


def show(fleet: Report, now: datetime, *, cached: bool) -> None:
    verdict = "ready" if fleet["ready"] else f"NOT READY: {', '.join(fleet['problems'])}"
    say(f"{fleet['name']} ({fleet['stack']}): {verdict}")
    nodes = fleet["instances"]
    if nodes:
        headings = ["NODE", "ADDRESS", "STATUS", "GPUS", "BLOCKS USED"]
        rows = [_row(node, cached) for node in nodes]
        if any("instance_type" in node for node in nodes):
            headings += ["TYPE", "PER HOUR"]
        print_table(headings, rows, right=["PER HOUR"])
    for line in [*_remarks(nodes), *_costs(fleet), *_times(fleet, now), *_paths(fleet["network"])]:
        say(line)
    for line in ray_status.lines(fleet["ray_clusters"]):
        say(line)


def _row(node: Report, cached: bool) -> list[object]:
    status, used = node["status"], node["blocks_in_use"]
    if not cached and node["reachable"] is None and status in ("idle", "busy"):
        # Only the cloud was asked, and it does not know which.
        status = "running"
    gpus = f"{node['gpu_count']} {node['gpu_name'] or '?'}" if node["gpu_count"] else None
    address, blocks = node["hostname"] or None, f"{'?' if used is None else used}/{node['blocks']}"
    is_off = status in ("stopped", "missing") and "instance_type" in node
    row = [node["num"], None if is_off else address, status, gpus, None if is_off else blocks]
    return [*row, node["instance_type"], _price(node)] if "instance_type" in node else row


def _price(node: Report) -> str | None:
    if node["reservation"]:
        return "reserved"
    if node["status"] in ("stopped", "missing"):
        return None
    price = "unknown" if node["price_per_hour"] is None else dollars(node["price_per_hour"])
    return f"spot {price}" if node["spot"] else price


def _remarks(nodes: list[Report]) -> list[str]:
    nums: dict[str, list[str]] = {}
    for node in nodes:
        reason = plain_cause(node["reason"]) if node["status"] == "stopped" else node["reason"]
        remarks = [f"{node['status']}: {reason}"] if reason else []
        if cordon := node["cordon"]:
            by = f"cordoned by {cordon['by']}" if cordon["by"] else "cordoned"
            remarks.append(f"{by}: {cordon['reason']}" if cordon["reason"] else by)
        for remark in remarks:
            nums.setdefault(remark, []).append(str(node["num"]))
    return [
        f"Nodes {some(listed)} are {remark}" if listed[1:] else f"Node {listed[0]} is {remark}"
        for remark, listed in nums.items()
    ]


def _costs(fleet: Report) -> list[str]:
    if not (price := fleet["price_per_hour"]):
        return []
    is_reserved = any(node["reservation"] for node in fleet["instances"])
    return [f"The running nodes {'are worth' if is_reserved else 'cost'} {dollars(price)} an hour."]


def _times(fleet: Report, now: datetime) -> list[str]:
    if not (name := fleet["reservation"]):
        return []
    start, end = (fleet[key] and datetime.fromisoformat(fleet[key]) for key in ("starts_at", "usable_until"))
    if start and start > now:
        return [f"Reservation {name}: starts in {span((start - now).total_seconds())}, at {moment(start)}."]
    if fleet["status"] == "expired" or (end and end <= now):
        return [f"Reservation {name}: ended."]
    if end:
        return [f"Reservation {name}: {span(fleet['seconds_left'])} left, until {moment(end)}."]
    return [f"Reservation {name}: no end is set."]


def _paths(network: Report | None) -> list[str]:
    if network is None:
        return []
    failed, tried = network["failed"], network["tried"]
    lines = [f"Network: {tried - len(failed):,} of {counted(tried, 'path')} work."]
    if untried := network["paths"] - tried:
        lines[0] += f" {untried:,} more were not tried."
    if network["ssh_port_only"]:
        lines[0] += f" On {network['ssh_port_only']:,}, only the SSH port could be tried."
    lines += [f"From {one['from']} to {one['to']}: {one['reason']}" for one in failed[:_MOST_PATHS_SHOWN]]
    if len(failed) > _MOST_PATHS_SHOWN:
        lines.append(f"--json lists all {len(failed):,} failures.")
    return lines
