"""`pulumi-resource-fleet`. It starts here because its schema describes this package's types."""

from fleet_provider.engine.plugin.server import main
from fleet_provider.startup import prepare_process
from pulumi_fleet.native.schema import package_schema

prepare_process()
main(package_schema)
