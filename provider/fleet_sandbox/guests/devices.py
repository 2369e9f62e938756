"""A guest's GPUs and containers, kept as the tab-separated files that the stand-ins read."""

import itertools
import threading
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet_sandbox.guests.hardware import Hardware

# Above Linux's largest process id, so that `kill` on a simulated process can never hit a real one.
_FIRST_PID = 5_000_001


class Devices:
    def __init__(self, directory: Path, hardware: Hardware) -> None:
        self._directory = directory
        self._hardware = hardware
        self._lock = threading.Lock()
        self._uuids = [f"GPU-{uuid.uuid4()}" for _ in range(hardware.gpu_count)]
        self._lost: set[int] = set()
        self._pids = itertools.count(_FIRST_PID)
        self._processes: dict[int, tuple[object, ...]] = {}
        self._containers: dict[str, tuple[object, ...]] = {}
        self._write("size", [(hardware.cpus, int(hardware.memory_gb * 2**30))])
        self._write_gpus()
        self.end_all_work()

    def lose_gpu(self, index: int = 0) -> None:
        """The GPU falls off the bus."""
        self._check_gpu(index)
        with self._lock:
            self._lost.add(index)
            self._write_gpus()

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

    def _write_gpus(self) -> None:
        hardware = self._hardware
        name = hardware.gpu_name or "GPU"
        name = name if name.startswith(("NVIDIA", "Tesla")) else f"NVIDIA {name}"
        rows = [
            (n, gpu, name, hardware.gpu_memory_mib, f"00000000:{n + 24:02X}:00.0", int(n in self._lost))
            for n, gpu in enumerate(self._uuids)
        ]
        self._write("gpus", rows if hardware.has_nvidia_gpus else [])

    def _write(self, name: str, rows: Iterable[Iterable[object]]) -> None:
        # A stand-in may be reading the file right now.
        draft = self._directory / f"{name}.new"
        draft.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
        draft.replace(self._directory / name)


def _check_printable(*texts: str) -> None:
    for text in texts:
        if not text or not text.isprintable():
            raise ValueError(f"{text!r} must be one line of printable text.")
