"""`pulumi-resource-fleet`. It starts here because its schema describes this package's types."""

from fleet_provider.engine.plugin.server import main
from pulumi_fleet.native.schema import package_schema

main(package_schema)
