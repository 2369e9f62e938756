"""The spec of an SSH fleet, whose hosts already exist."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from .addresses import Hostname, KeyPath, PrivateIp, PrivateNetwork, PublicKey, SshUser, split_destination
from .base import Model, earlier, refuse_all
from .errors import Location
from .fleet import FleetSpec
from .host_port import host_port
from .limits import MAX_NODES
from .mounts import Mount, check_job_dir, host_faults
from .scalars import Blocks, Port, Text, listed
from .users import check_logins

DEFAULT_PORT = 22


def _only_key(key: str, info: ValidationInfo) -> str:
    if earlier(info).get("identity_file"):
        raise ValueError("give either `identity_file` or `private_key`, not both")
    if not key.strip():
        raise ValueError("is empty; give the text of the key, or leave it out")
    return key


PrivateKey = Annotated[Text, AfterValidator(_only_key)]


class Destination(Model):
    """A port or user that is not given stays None, because the SSH config may supply it."""

    shorthand_types = ("string",)

    hostname: Hostname = Field(description="A name, an IP address, or an alias from the SSH config.")
    port: Port | None = Field(None, description="The SSH port.")
    user: SshUser | None = Field(None, description="The login name.")
    identity_file: KeyPath | None = Field(None, description="Path of the private key.")
    host_key: PublicKey | None = Field(None, description="The public key that the host must present.")

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return split_destination(value)

    @property
    def label(self) -> str:
        if self.port is None:
            return self.hostname
        return host_port(self.hostname, self.port)

    @property
    def key(self) -> tuple[str, int]:
        """The hostname and port, which identify a host."""
        return self.hostname.lower(), self.port or DEFAULT_PORT


class JumpHost(Destination):
    private_key: PrivateKey | None = Field(None, repr=False, description="Text of the private key.")


class SshHost(Destination):
    proxy_jump: JumpHost | None = Field(None, description="This host's own jump host.")
    internal_ip: PrivateIp | None = Field(
        None, description="The private address that other nodes use. Give it for all hosts or for none."
    )
    blocks: Blocks | None = Field(None, description="This host's own `blocks`.")


def _host_list(value: object) -> list[object]:
    hosts = listed(value)
    if not hosts:
        raise ValueError("is empty; list at least one host")
    if len(hosts) > MAX_NODES:
        raise ValueError(f"lists {len(hosts):,} hosts; the limit is {MAX_NODES:,}, so split the fleet")
    return hosts


def _repeats(hosts: tuple[SshHost, ...], port: int | None) -> Iterator[tuple[Location, str]]:
    first: dict[tuple[str, int], int] = {}
    for index, host in enumerate(hosts):
        seen = first.setdefault((host.hostname.lower(), host.port or port or DEFAULT_PORT), index)
        if seen != index:
            yield (index,), f"{host.label} is listed twice (first as hosts[{seen}]); keep one"


def _address_faults(hosts: tuple[SshHost, ...], network: str | None) -> Iterator[tuple[Location, str]]:
    lacking = [index for index, host in enumerate(hosts) if not host.internal_ip]
    if len(lacking) == len(hosts):
        return
    if network:
        yield (), "`internal_ip` does not go with `network`; keep one of them"
    elif lacking:
        yield (lacking[0],), "has no `internal_ip`; give it for all hosts or for none"


class SshConfig(Model):
    user: SshUser | None = Field(None, description="The login name. By default, as the SSH config says.")
    port: Port | None = Field(None, description="The SSH port. By default, as the SSH config says, or 22.")
    identity_file: KeyPath | None = Field(
        None, description="Path of the private key. By default, the SSH config and agent supply keys."
    )
    private_key: PrivateKey | None = Field(None, repr=False, description="Text of the private key.")
    passphrase: Text | None = Field(None, repr=False, description="Unlocks an encrypted key.")
    proxy_jump: JumpHost | None = Field(None, description="The jump host. Shorthand: `user@host:port`.")
    network: PrivateNetwork | None = Field(
        None, description="The private network that holds each host's internal IP, such as `10.0.0.0/16`."
    )
    hosts: Annotated[tuple[SshHost, ...], BeforeValidator(_host_list)] = Field(
        description="The hosts. Shorthand for each: `host` or `user@host:port`. "
        "What a host leaves out, it takes from the fleet."
    )

    @field_validator("hosts")
    @classmethod
    def _hosts_agree(cls, hosts: tuple[SshHost, ...], info: ValidationInfo) -> tuple[SshHost, ...]:
        if fields := earlier(info):
            repeats = _repeats(hosts, fields["port"]) if "port" in fields else ()
            refuse_all([*repeats, *_address_faults(hosts, fields.get("network"))])
        return hosts


class SshSpec(FleetSpec):
    ssh_config: SshConfig = Field(description="The hosts, and how to log in to them.")

    @field_validator("mounts")
    @classmethod
    def _hosts_can_mount(cls, mounts: dict[str, Mount]) -> dict[str, Mount]:
        refuse_all(host_faults(mounts))
        return mounts

    @field_validator("job_dir")
    @classmethod
    def _jobs_can_write(cls, job_dir: str, info: ValidationInfo) -> str:
        check_job_dir(job_dir, earlier(info).get("mounts", {}), needs_mount=False)
        return job_dir

    @field_validator("ssh_config")
    @classmethod
    def _login_is_no_user(cls, config: SshConfig, info: ValidationInfo) -> SshConfig:
        check_logins({host.user or config.user for host in config.hosts}, earlier(info).get("users", {}))
        return config

    @cached_property
    def hosts(self) -> tuple[SshHost, ...]:
        """The hosts, with the fleet's user, port, identity_file, proxy_jump and blocks filled in."""
        config = self.ssh_config
        shared = {name: getattr(config, name) for name in ("user", "port", "identity_file", "proxy_jump")}
        shared["blocks"] = self.blocks
        return tuple(
            host.model_copy(update={name: shared[name] for name in shared if getattr(host, name) is None})
            for host in config.hosts
        )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        # pydantic copies cached values too, and the update may have changed the hosts.
        vars(copy).pop("hosts", None)
        return copy
