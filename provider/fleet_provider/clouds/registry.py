"""Builds the adapter of each cloud. An adapter and its SDK are imported only when they are needed."""

from typing import TypeVar, assert_never

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import Backend, CloudSpec
from fleet_provider.spec.base import Model

Options = TypeVar("Options", bound=Model)


def build_cloud(backend: Backend, spec: CloudSpec, config: StackConfig) -> Cloud:
    """Returns a new adapter, and makes no call. The stack's settings fill in what the spec leaves out."""

    def completed(options: Options) -> Options:
        defaults = config.settings(backend)
        return options.model_copy(
            update={name: defaults.get(name) for name, given in options if given is None}
        )

    match backend:
        case "aws":
            from fleet_provider.clouds.aws import AwsCloud

            return AwsCloud(completed(spec.aws))
        case "gcp":
            from fleet_provider.clouds.gcp import GcpCloud

            return GcpCloud(completed(spec.gcp))
        case _:
            assert_never(backend)
