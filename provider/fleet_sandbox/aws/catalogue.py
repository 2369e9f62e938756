"""Instance types and images. Hardware figures are AWS's own; prices are illustrative."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Architecture = Literal["x86_64", "arm64"]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Accelerator(Model):
    name: str
    count: int = Field(ge=1)
    memory_mib: int = Field(ge=1)
    manufacturer: Literal["NVIDIA", "AMD", "AWS"] = "NVIDIA"  # AWS's are Neuron devices, not GPUs


class InstanceType(Model):
    name: str = Field(pattern=r"^[a-z][a-z0-9-]*\.[a-z0-9-]+$")
    vcpus: int = Field(ge=1)
    memory_mib: int = Field(ge=1)
    architecture: Architecture = "x86_64"
    accelerator: Accelerator | None = None
    network_cards: int = Field(default=1, ge=1)
    efa_interfaces: int = Field(default=0, ge=0)  # they sit on the last cards
    interfaces_per_card: int = Field(default=4, ge=1)
    network_performance: str = "Up to 10 Gigabit"
    local_disk_gb: int = Field(default=0, ge=0)
    local_disks: int = Field(default=1, ge=1)  # they share `local_disk_gb` equally
    ebs_attachments: int = Field(default=32, ge=1)  # the root volume counts
    cluster: bool = True
    capacity_block: bool = False
    on_demand: bool = True  # False: it is sold in reservations only, so not as spot either
    price: float | None = Field(default=None, ge=0)  # dollars an hour; None: not in the price list
    spot_price: float | None = Field(default=None, ge=0)  # None: 40% of `price`
    zones: tuple[str, ...] | None = None  # zones or regions that offer it; None: all

    @property
    def efa_cards(self) -> range:
        return range(self.network_cards - self.efa_interfaces, self.network_cards)


class Image(Model):
    name: str
    id: str | None = None  # None: derived from the name, and different in each region
    owner: str = "111111111111"
    architecture: Architecture = "x86_64"
    platform: str = "Linux/UNIX"
    root_device: str = "/dev/sda1"
    size_gb: int = Field(default=8, ge=1)
    parameter: str | None = None  # the SSM parameter that names it


_EBS_ATTACHMENTS = {"p5": 64, "p5en": 64, "p6-b200": 64, "p6-b300": 64, "p4d": 28, "trn1": 28, "g5": 25}


def _type(
    name: str,
    size: tuple[int, int, int],
    gpus: tuple[str, int, int] | None,
    network: tuple[int, int, int, str],
    price: float,
) -> InstanceType:
    family = name.partition(".")[0]
    maker = {"g4ad": "AMD", "trn1": "AWS"}.get(family, "NVIDIA")
    accelerator = gpus and {"name": gpus[0], "count": gpus[1], "memory_mib": gpus[2], "manufacturer": maker}
    return InstanceType.model_validate(
        {
            "name": name,
            "vcpus": size[0],
            "memory_mib": size[1] * 1024,
            "local_disk_gb": size[2],
            "local_disks": {"trn1": 4}.get(family, 8 if size[2] > 7000 else 1),
            "ebs_attachments": _EBS_ATTACHMENTS.get(family, 32),
            "architecture": "arm64" if family in ("g5g", "c7g") else "x86_64",
            "accelerator": accelerator,
            "network_cards": network[0],
            "efa_interfaces": network[1],
            "interfaces_per_card": network[2],
            "network_performance": f"{network[3]} Gigabit",
            "cluster": family != "t3",
            "capacity_block": family.startswith(("p", "trn")),
            "price": price,
        }
    )


# name, (vCPUs, GiB, local GB), (accelerator, count, MiB), (cards, EFAs, interfaces a card, speed), price
INSTANCE_TYPES = (
    _type("p5.48xlarge", (192, 2048, 30400), ("H100", 8, 81920), (32, 32, 2, "3200"), 55.04),
    _type("p5en.48xlarge", (192, 2048, 30400), ("H200", 8, 144384), (16, 16, 4, "3200"), 63.296),
    _type("p4d.24xlarge", (96, 1152, 8000), ("A100", 8, 40960), (4, 4, 15, "4x 100"), 21.958),
    _type("p6-b200.48xlarge", (192, 2048, 30400), ("B200", 8, 183359), (8, 8, 4, "3200"), 113.933),
    _type("p6-b300.48xlarge", (192, 4096, 30400), ("B300", 8, 275040), (17, 16, 4, "6400"), 142.416),
    _type("g6.xlarge", (4, 16, 250), ("L4", 1, 22888), (1, 0, 4, "Up to 10"), 0.805),
    _type("g6.8xlarge", (32, 128, 900), ("L4", 1, 22888), (1, 1, 8, "25"), 2.014),
    _type("g6e.48xlarge", (192, 1536, 7600), ("L40S", 8, 45776), (4, 4, 10, "400"), 30.131),
    _type("g5.xlarge", (4, 16, 250), ("A10G", 1, 22888), (1, 0, 4, "Up to 10"), 1.006),
    _type("g4dn.xlarge", (4, 16, 125), ("T4", 1, 16384), (1, 0, 3, "Up to 25"), 0.526),
    _type("g5g.xlarge", (4, 8, 0), ("T4g", 1, 16384), (1, 0, 4, "Up to 10"), 0.42),
    _type("g4ad.xlarge", (4, 16, 150), ("Radeon Pro V520", 1, 8192), (1, 0, 2, "Up to 10"), 0.379),
    _type("t3.large", (2, 8, 0), None, (1, 0, 3, "Up to 5"), 0.083),
    _type("m7i.large", (2, 8, 0), None, (1, 0, 3, "Up to 12.5"), 0.101),
    _type("c7g.xlarge", (4, 8, 0), None, (1, 0, 4, "Up to 12.5"), 0.145),
    _type("trn1.32xlarge", (128, 512, 7600), ("Trainium", 16, 32768), (8, 8, 5, "8x 100"), 21.5),
)


def _public_images(architecture: Architecture, release: str, codename: str, volume: str) -> list[Image]:
    debian_name = "amd64" if architecture == "x86_64" else "arm64"
    edition = "" if architecture == "x86_64" else "ARM64 "
    store = "hvm-ssd-gp3" if volume == "gp3" else "hvm-ssd"
    return [
        Image(
            name=f"Deep Learning {edition}Base OSS Nvidia Driver GPU AMI (Ubuntu {release}) 20260101",
            owner="898082745236",
            architecture=architecture,
            size_gb=75,
            parameter=f"/aws/service/deeplearning/ami/{architecture}"
            f"/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id",
        ),
        Image(
            name=f"ubuntu/images/{store}/ubuntu-{codename}-{release}-{debian_name}-server-20260101",
            owner="099720109477",
            architecture=architecture,
            parameter=f"/aws/service/canonical/ubuntu/server/{release}/stable/current"
            f"/{debian_name}/hvm/ebs-{volume}/ami-id",
        ),
    ]


IMAGES = (
    *_public_images("x86_64", "22.04", "jammy", "gp2"),
    *_public_images("x86_64", "24.04", "noble", "gp3"),
    *_public_images("arm64", "22.04", "jammy", "gp2"),
    *_public_images("arm64", "24.04", "noble", "gp3"),
)
