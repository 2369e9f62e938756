"""Defines the options that belong to one cloud: the `aws` and `gcp` blocks."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from .base import Model
from .scalars import Flag, SetOf, Text, Word, matching

_IDENTIFIER = r"[A-Za-z0-9_][A-Za-z0-9_+=.:/@-]{0,1000}"
_identifier = matching(
    _IDENTIFIER, "one name, id or path, with no spaces, commas or wildcards (write several as a list)"
)
_image = matching(f"/?{_IDENTIFIER}", "one AMI id or SSM path, with no spaces, commas or wildcards")
_role = matching(r"arn:[a-z-]+:iam::[0-9]{12}:role/[\w+=,.@/-]+", "an ARN: arn:aws:iam::ACCOUNT:role/NAME")
_profile = matching(r"[^\x00-\x1f]{1,200}", "the name of a profile")

Identifier = Annotated[Word[str], BeforeValidator(_identifier)]


class AssumeRole(Model):
    shorthand_types = ("string",)

    role_arn: Annotated[str, BeforeValidator(_role)] = Field(description="The role's ARN.")
    external_id: Text | None = Field(None, repr=False, description="The external id that the role demands.")
    session_name: Identifier | None = Field(None, description="The name that CloudTrail shows.")

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return {"role_arn": value}

    def __str__(self) -> str:
        return self.role_arn


class _Options(Model):
    # The fields that say who we are to the cloud. They are no part of what a fleet is.
    credential_fields: ClassVar[tuple[str, ...]] = ()
    # The field that gives the nodes their own role, and the kind of bucket that such a role can open.
    role_field: ClassVar[str]
    bucket_kind: ClassVar[str]

    @property
    def credentials(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.credential_fields}


class AwsOptions(_Options):
    credential_fields = ("profile", "assume_role")
    role_field = "instance_profile"
    bucket_kind = "s3"

    vpc_id: Identifier | None = Field(None, description="The VPC. By default, the region's default VPC.")
    subnet_ids: SetOf[Identifier] = Field((), description="Subnets to choose from, by the nodes' zone.")
    security_group_ids: SetOf[Identifier] = Field((), description="Groups added to the fleet's own.")
    image: Annotated[Word[str], BeforeValidator(_image)] | None = Field(
        None, description="An AMI id, or the SSM path of one. By default, one with GPU drivers."
    )
    instance_profile: Identifier | None = Field(None, description="The nodes' IAM instance profile.")
    public_ips: Flag = Field(True, description="Give the nodes public addresses.")
    profile: Annotated[Word[str], BeforeValidator(_profile)] | None = Field(
        None, description="The profile to take credentials from."
    )
    assume_role: AssumeRole | None = Field(None, description="A role to act as. Shorthand: its ARN.")

    @property
    def extra_firewalls(self) -> tuple[str, ...]:
        return self.security_group_ids

    @property
    def names_zones(self) -> bool:
        """Whether these options choose the zones, as a subnet does that lies in only one."""
        return bool(self.subnet_ids)


class GcpOptions(_Options):
    role_field = "service_account"
    bucket_kind = "gs"

    project: Identifier | None = Field(None, description="The project. By default, the configured one.")
    network: Identifier | None = Field(None, description="The VPC network. By default, `default`.")
    subnetworks: SetOf[Identifier] = Field((), description="Subnets to choose from, by the nodes' region.")
    network_tags: SetOf[Identifier] = Field((), description="Network tags added to the fleet's own.")
    image: Identifier | None = Field(None, description="The image. By default, one with GPU drivers.")
    service_account: Identifier | None = Field(None, description="The account that the nodes run as.")
    public_ips: Flag = Field(True, description="Give the nodes public addresses.")
    extra_networks: SetOf[Identifier] = Field((), description="Networks for extra gVNIC cards, in order.")
    rdma_network: Identifier | None = Field(None, description="The network for RDMA cards.")

    @property
    def extra_firewalls(self) -> tuple[str, ...]:
        return self.network_tags

    @property
    def names_zones(self) -> bool:
        return False


# Code outside an adapter may use only what every member has, such as `public_ips` and `extra_firewalls`.
CloudOptions = AwsOptions | GcpOptions
