"""What a simulated machine is made of."""

import re
from dataclasses import dataclass

_NVLINKS = {"A100": 12, "H100": 18, "H200": 18, "B200": 18, "B300": 18, "GB200": 18}


@dataclass(frozen=True)
class Hardware:
    """`gpu_memory_mib` is for one GPU. `vendor` is the GPUs' maker: only NVIDIA's have a tool."""

    cpus: int
    memory_gb: float
    gpu_name: str | None = None
    gpu_count: int = 0
    gpu_memory_mib: int = 0
    vendor: str | None = "nvidia"
    infiniband_ports: int = 0
    local_ssds: tuple[int, ...] = ()
    """The size of each, in GB."""

    @property
    def has_nvidia_gpus(self) -> bool:
        return self.gpu_count > 0 and (self.vendor or "nvidia").lower() == "nvidia"

    @property
    def has_ecc(self) -> bool:
        return "GeForce" not in (self.gpu_name or "")

    @property
    def nvlinks(self) -> int:
        """How many each GPU has in use. PCIe cards are not bridged."""
        words = re.split(r"[ _-]", (self.gpu_name or "").upper())
        if self.gpu_count < 2 or "PCIE" in words or "NVL" in words:
            return 0
        return max(_NVLINKS.get(word, 0) for word in words)

    @property
    def has_nvswitch(self) -> bool:
        return self.nvlinks > 0 and self.gpu_count >= 8
