"""What a simulated machine is made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    """`gpu_memory_mib` is for one GPU. `vendor` is the GPUs' maker: only NVIDIA's have a tool."""

    cpus: int
    memory_gb: float
    gpu_name: str | None = None
    gpu_count: int = 0
    gpu_memory_mib: int = 0
    vendor: str | None = "nvidia"

    @property
    def has_nvidia_gpus(self) -> bool:
        return self.gpu_count > 0 and (self.vendor or "nvidia").lower() == "nvidia"
