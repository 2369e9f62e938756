"""The `resources` field, which says what a node must have, and shorthand such as `gpu: H100:8`."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from .base import Model
from .scalars import Gigabytes, OneOf, SetOf, Word, gigabytes, matching, text, whole, written_as

_VENDORS = ("nvidia", "amd", "google", "intel", "tenstorrent")
_GRACE_SUPERCHIPS = ("GH200", "GB200", "GB300")
_GEFORCE_NUMBER = re.compile(r"[1-9]0[5-9]0( ?ti)?")  # No machine has 4090 GPUs, or 3090 TiB on one.
_GPU_FORM = "names, a count and a memory size with its unit, each at most once, such as H100:8:80GB"


class Range(Model):
    """Both ends are included; None is open."""

    min: int | float | None = Field(None, description="The least that will do.")
    max: int | float | None = Field(None, description="The most that will do.")

    def __contains__(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def __str__(self) -> str:
        low, high = ("" if end is None else f"{end:.10g}" for end in (self.min, self.max))
        return low if low and low == high else f"{low}..{high}"


def _at_least(least: int) -> Range:
    """Defaults are not validated, since building their validators would slow the start of every command."""
    return Range.model_construct(min=least)


def range_ends(value: object) -> tuple[object, object]:
    if not isinstance(value, str) or ".." not in value:
        return value, value
    low, _, high = (part.strip() for part in value.partition(".."))
    if "..." in value or not (low or high):
        raise ValueError("must be a range such as 2..8, 2.. or ..8")
    return low or None, high or None


def _range_of(parse: Callable[[object], float]) -> BeforeValidator:
    def parse_range(value: object) -> Range:
        if isinstance(value, Range):
            return value
        if isinstance(value, Mapping) and set(value) - {"min", "max"}:
            raise ValueError("a range has only the keys min and max")
        ends = (value.get("min"), value.get("max")) if isinstance(value, Mapping) else range_ends(value)
        low, high = (None if end is None else parse(end) for end in ends)
        if low is None and high is None:
            raise ValueError("a range needs a min or a max")
        if low is not None and high is not None and low > high:
            raise ValueError(f"the range {low:g}..{high:g} is out of order; put the smaller end first")
        return Range(min=low, max=high)

    return BeforeValidator(parse_range)


def _capability(value: object) -> tuple[int, int]:
    parts = list(value) if isinstance(value, list | tuple) else list[object](text(value).split("."))
    if len(parts) not in (1, 2):
        raise ValueError("must be a version such as 8.0")
    major, minor = (whole(part, "a version such as 8.0") for part in [*parts, 0][:2])
    return major, minor


def _split_names(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


Count = Annotated[Range, _range_of(lambda end: whole(end, "a whole number or a range such as 2..8"))]
Size = Annotated[Range, _range_of(gigabytes)]
GpuName = Annotated[Word[str], BeforeValidator(matching(r"[A-Za-z0-9][\w .-]{0,60}", "a name such as H100"))]
Capability = Annotated[tuple[int, int], BeforeValidator(_capability), written_as("string", "number", "array")]


def _tokens(value: object, field_of: Callable[[str], str], expected: str) -> dict[str, object]:
    if isinstance(value, int | float):
        return {"count": value}
    tokens = [token.strip() for token in value.split(":")] if isinstance(value, str) else [""]
    fields: dict[str, object] = {field_of(token.lower()): token for token in tokens}
    if len(fields) < len(tokens) or not all(tokens):
        raise ValueError(f"must be {expected}")
    return fields


def _gpu_field(token: str) -> str:
    if token in _VENDORS:
        return "vendor"
    if _GEFORCE_NUMBER.fullmatch(token):
        return "name"
    if re.fullmatch(r"[-+0-9. ]+", token):
        return "count"
    return "memory" if ".." in token or re.fullmatch(r"[0-9.]+ *[mgt]i?b?", token) else "name"


class Cpu(Model):
    shorthand_types = ("string", "integer")

    arch: Annotated[Literal["x86", "arm"], OneOf("x86", "arm")] = Field(
        "x86", description="`x86` or `arm`. It is `arm` by default where the GPU is a Grace superchip."
    )
    count: Count = Field(_at_least(2), description="Virtual CPUs: a number or a range.")

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        expected = "a count, an architecture or both, such as 8.. or arm:16"
        return _tokens(value, lambda token: "arch" if token[:1].isalpha() else "count", expected)

    @classmethod
    def from_mapping(cls, given: dict[str, object]) -> Mapping[str, object]:
        return {"count": given} if given and given.keys() <= {"min", "max"} else given

    def __str__(self) -> str:
        return f"{self.arch}:{self.count}"


class Gpu(Model):
    shorthand_types = ("string", "integer")

    vendor: Annotated[Literal["nvidia", "amd", "google", "intel", "tenstorrent"], OneOf(*_VENDORS)] | None = (
        Field(None, description="The maker, such as `nvidia` or `amd`.")
    )
    name: Annotated[SetOf[GpuName], BeforeValidator(_split_names)] = Field(
        (), description="Models that will do, in any case, such as `[H100, H200]`."
    )
    count: Count = Field(_at_least(1), description="GPUs per node: a number or a range.")
    memory: Size | None = Field(None, description="Memory of each GPU: a size or a range.")
    total_memory: Size | None = Field(None, description="Memory of all GPUs of a node: a size or a range.")
    compute_capability: Capability | None = Field(
        None, description="The lowest NVIDIA compute capability that will do, such as `8.0`."
    )

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return _tokens(value, _gpu_field, _GPU_FORM)

    @classmethod
    def from_mapping(cls, given: dict[str, object]) -> Mapping[str, object]:
        """Reads the count 4090 as a name. YAML gives it as a number, and older states hold it as a count."""
        count = given.get("count")
        if isinstance(count, Mapping) and count.get("min") == count.get("max"):
            count = count.get("min")
        number = str(count).removesuffix(".0") if isinstance(count, int | float) and count < 10_000 else ""
        if given.get("name") or not _GEFORCE_NUMBER.fullmatch(number):
            return given
        return {key: value for key, value in given.items() if key != "count"} | {"name": number}

    @property
    def defaults_to_arm(self) -> bool:
        # The result is stored, so another spelling here would replace fleets. Planning knows the others.
        return bool(self.name) and all(name.upper() in _GRACE_SUPERCHIPS for name in self.name)

    def __str__(self) -> str:
        parts = (
            self.vendor,
            ",".join(self.name),
            str(self.count),
            f"{self.memory} GB" if self.memory else None,
            f"{self.total_memory} GB in all" if self.total_memory else None,
            "capability {}.{}".format(*self.compute_capability) if self.compute_capability else None,
        )
        return ":".join(part for part in parts if part)


class Disk(Model):
    shorthand_types = ("string", "number")

    size: Size = Field(_at_least(100), description="Size of the boot disk: a size or a range.")

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return {"size": value}

    def __str__(self) -> str:
        return f"{self.size} GB"


class Resources(Model):
    gpu: Gpu | None = Field(
        None, description="Shorthand: vendor, names, count and memory in any order, such as `H100,H200:8`."
    )
    cpu: Cpu = Field(
        Cpu.model_construct(), validate_default=True, description="Shorthand: `8`, `8..` or `arm:16`."
    )
    memory: Size = Field(_at_least(8), description="Memory per node: a size or a range, such as `64GB..`.")
    disk: Disk = Field(Disk.model_construct(), description="Shorthand: the size, such as `500GB`.")
    shm_size: Gigabytes | None = Field(
        None, description="The shared memory of a job's container. Without it, half of the node's memory."
    )

    @field_validator("gpu")
    @classmethod
    def _zero_gpus_is_no_gpu(cls, gpu: Gpu | None) -> Gpu | None:
        return None if gpu and gpu.count.max == 0 else gpu

    @field_validator("cpu")
    @classmethod
    def _grace_is_arm(cls, cpu: Cpu, info: ValidationInfo) -> Cpu:
        gpu = info.data.get("gpu")
        is_grace = gpu and gpu.defaults_to_arm
        return Cpu(arch="arm", count=cpu.count) if is_grace and "arch" not in cpu.model_fields_set else cpu
