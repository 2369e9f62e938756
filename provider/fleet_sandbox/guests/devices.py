"""A guest's GPUs, health faults and containers, kept as the files that the stand-ins read."""

import itertools
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fleet_sandbox.guests import health
from fleet_sandbox.guests.hardware import Hardware
from fleet_sandbox.guests.health import FaultKind, HealthFault

# Above Linux's largest process id, so that `kill` on a simulated process can never hit a real one.
_FIRST_PID = 5_000_001
_FABRIC_MANAGER_PID = _FIRST_PID - 1
_FAST_CLOCK = '#!/bin/sh\ncommand -p date -d "5 minutes" "$@"\n'


class Devices:
    def __init__(self, directory: Path, hardware: Hardware) -> None:
        self._directory = directory
        self._hardware = hardware
        self._lock = threading.Lock()
        self._uuids = [f"GPU-{uuid.uuid4()}" for _ in range(hardware.gpu_count)]
        self._faults: list[HealthFault] = []
        self._pids = itertools.count(_FIRST_PID)
        self._processes: dict[int, tuple[object, ...]] = {}
        self._containers: dict[str, tuple[object, ...]] = {}
        self._write("size", [(hardware.cpus, int(hardware.memory_gb * 2**30))])
        self._write_pci_devices()
        self._write_health()
        self.end_all_work()

    def lose_gpu(self, index: int = 0) -> None:
        """The GPU falls off the bus."""
        self.add_health_fault("lost-gpu", index)

    def add_health_fault(self, kind: FaultKind, index: int = 0, code: int | None = None) -> None:
        """`index` is the GPU or the InfiniBand port. A port that the host lacks comes with its fault."""
        if (kind == "xid") != (code is not None):
            raise ValueError("An xid needs its `code`, such as 79, and no other fault takes one.")
        if index < 0:
            raise ValueError(f"There is no GPU or port {index}: they are numbered from 0.")
        fault = HealthFault(kind, index, code or 0)
        health.check_possible(fault, self._hardware)
        with self._lock:
            self._faults.append(fault)
            self._write_health()

    def clear_health_fault(self, kind: FaultKind | None = None) -> None:
        """Takes away every fault of this kind, or of any kind."""
        self._keep_faults(lambda fault: kind not in (None, fault.kind))

    def _clear_faults_of_this_boot(self) -> None:
        self._keep_faults(lambda fault: fault.kind not in health.ENDED_BY_REBOOT)

    def _keep_faults(self, stays: Callable[[HealthFault], bool]) -> None:
        with self._lock:
            if not all(map(stays, self._faults)):
                self._faults = list(filter(stays, self._faults))
                self._write_health()

    def hang_nvidia_smi(self, hang: bool = True) -> None:
        flag = self._directory / "nvidia-smi-hangs"
        if hang:
            flag.touch()
        else:
            flag.unlink(missing_ok=True)

    def start_gpu_process(self, name: str = "python", gpu: int = 0, memory_mib: int = 1024) -> int:
        """Returns the process id, which exists only in what nvidia-smi prints."""
        self._check_gpu(gpu)
        _check_printable(name)
        with self._lock:
            pid = next(self._pids)
            self._processes[pid] = (self._uuids[gpu], pid, name, memory_mib)
            self._write("gpu-processes", self._processes.values())
        return pid

    def end_gpu_process(self, pid: int) -> None:
        with self._lock:
            if self._processes.pop(pid, None) is None:
                raise ValueError(f"No GPU process has the id {pid}; running: {list(self._processes)}.")
            self._write("gpu-processes", self._processes.values())

    def start_container(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        pairs = [f"{key}={value}" for key, value in (labels or {}).items()]
        _check_printable(name, *pairs)
        with self._lock:
            if name in self._containers:
                raise ValueError(f"A container named {name} is running already.")
            self._containers[name] = (uuid.uuid4().hex[:12], name, *pairs)
            self._write("containers", self._containers.values())

    def end_container(self, name: str) -> None:
        with self._lock:
            if self._containers.pop(name, None) is None:
                raise ValueError(f"No container is named {name}; running: {list(self._containers)}.")
            self._write("containers", self._containers.values())

    def end_all_work(self) -> None:
        with self._lock:
            self._processes.clear()
            self._containers.clear()
            self._write("gpu-processes", [])
            self._write("containers", [])

    def _check_gpu(self, index: int) -> None:
        if not 0 <= index < len(self._uuids):
            raise ValueError(f"There is no GPU {index}: the host has {len(self._uuids)}, numbered from 0.")

    def _write_pci_devices(self) -> None:
        vendor = "0x10de" if self._hardware.has_nvidia_gpus else "0x1002"
        cards = {health.bus_id(index)[4:].lower(): ("0x030200", vendor) for index in range(len(self._uuids))}
        for address, (kind, maker) in {"0000:00:00.0": ("0x060000", "0x8086"), **cards}.items():
            device = self._directory / "root/sys/bus/pci/devices" / address
            device.mkdir(parents=True)
            (device / "class").write_text(f"{kind}\n")
            (device / "vendor").write_text(f"{maker}\n")

    def _write_health(self) -> None:
        kinds = {fault.kind for fault in self._faults}
        self._write("health-faults", [kinds])
        self._write_gpus()
        self._write("kernel-log", zip(health.kernel_log(self._faults)))
        self._write_ports()
        # Scripts ask for the time often, so `date` has a stand-in only while it must be wrong.
        date = self._directory / "bin/date"
        if "clock-skew" in kinds:
            date.parent.mkdir(exist_ok=True)
            date.write_text(_FAST_CLOCK)
            date.chmod(0o755)
        else:
            date.unlink(missing_ok=True)

    def _write_gpus(self) -> None:
        hardware, faults = self._hardware, self._faults
        if not hardware.has_nvidia_gpus:
            return
        name = hardware.gpu_name or "GPU"
        name = name if name.startswith(("NVIDIA", "Tesla")) else f"NVIDIA {name}"
        cards = [
            {
                "-lost": int(HealthFault("lost-gpu", index) in faults),
                "-corrupt": int(HealthFault("corrupt-inforom", index) in faults),
                "index": index,
                "uuid": gpu,
                "name": name,
                "pci.bus_id": health.bus_id(index),
                "memory.total": hardware.gpu_memory_mib,
                "count": hardware.gpu_count,
                **health.gpu_fields(hardware, faults, index),
            }
            for index, gpu in enumerate(self._uuids)
        ]
        self._write("gpus", [cards[0], *(card.values() for card in cards)])
        for file, describe in (
            ("nvlink-states", health.nvlink_states),
            ("nvlink-errors", health.nvlink_errors),
        ):
            lines = []
            for index, gpu in enumerate(self._uuids if hardware.nvlinks else ()):
                if not cards[index]["-lost"]:
                    lines += [f"GPU {index}: {name} (UUID: {gpu})", *describe(hardware, faults, index)]
            self._write(file, zip(lines))
        if hardware.has_nvswitch:
            self._write_fabric_manager()

    def _write_fabric_manager(self) -> None:
        process, run = f"root/proc/{_FABRIC_MANAGER_PID}", "root/run/nvidia-fabricmanager"
        for folder in (process, run, "root/proc/driver/nvidia-nvswitch/devices/0000:05:00.0"):
            (self._directory / folder).mkdir(parents=True, exist_ok=True)
        self._write(f"{run}/nv-fabricmanager.pid", [[_FABRIC_MANAGER_PID]])
        if any(fault.kind == "fabric-manager-stopped" for fault in self._faults):
            shutil.rmtree(self._directory / process)
        else:
            self._write(f"{process}/comm", [["nv-fabricmanage"]])

    def _write_ports(self) -> None:
        folder = "root/sys/class/infiniband"
        ports = {fault.index for fault in self._faults if fault.kind in health.PORT_KINDS}
        ports |= set(range(self._hardware.infiniband_ports))
        for device in (self._directory / folder).glob("*"):
            if int(device.name.removeprefix("mlx5_")) not in ports:
                shutil.rmtree(device)
        for index in ports:
            port = f"{folder}/mlx5_{index}/ports/1"
            (self._directory / port / "counters").mkdir(parents=True, exist_ok=True)
            for name, value in health.port_files(self._faults, index).items():
                self._write(f"{port}/{name}", [[value]])

    def _write(self, name: str, rows: Iterable[Iterable[object]]) -> None:
        # A stand-in may be reading the file right now.
        draft = self._directory / f"{name}.new"
        draft.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
        draft.replace(self._directory / name)


def _check_printable(*texts: str) -> None:
    for text in texts:
        if not text or not text.isprintable():
            raise ValueError(f"{text!r} must be one line of printable text.")
