"""Builds the adapter of each cloud. An adapter and its SDK are imported only when they are needed."""

from typing import TypeVar, assert_never

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import Backend, CloudSpec
from fleet_provider.spec.base import Model

Options = TypeVar("Options", bound=Model)


def build_cloud(backend: Backend, spec: CloudSpec, config: StackConfig) -> Cloud:
    """Returns a new adapter, and makes no call. The stack's settings fill in what the spec leaves out."""
    access = config.access(backend)

    def completed(options: Options) -> Options:
        defaults = config.settings(backend)
        return options.model_copy(
            update={name: defaults.get(name) for name, given in options if given is None}
        )

    match backend:
        case "aws":
            from fleet_provider.clouds.aws import AwsCloud

            if spec.aws.profile:
                access = access.without("accessKey", "secretKey", "token", "assumeRoleWithWebIdentity")
            if spec.aws.assume_role:
                access = access.without("assumeRoles")
            return AwsCloud(completed(spec.aws), access, config.aws_region)
        case "gcp":
            from fleet_provider.clouds.gcp import GcpCloud

            return GcpCloud(completed(spec.gcp), access)
        case _:
            assert_never(backend)


def refusals(backend: Backend, spec: CloudSpec, config: StackConfig) -> tuple[str, ...]:
    """Returns why the fleet may not use this cloud under the stack's settings. It makes no call."""
    access = config.access(backend)
    match backend:
        case "aws":
            is_named = bool(
                spec.aws.profile or spec.aws.assume_role or "allowedAccountIds" in access.settings
            )
            remedy = "`aws.profile` or `aws.assume_role`, or list it in the stack's `aws:allowedAccountIds`"
        case "gcp":
            is_named, remedy = bool(spec.gcp.project), "`gcp.project`"
        case _:
            assert_never(backend)
    if is_named or not access.doubt:
        return access.refusals
    return (*access.refusals, f"{access.doubt} Say which account the fleet is to use: set its {remedy}.")
