"""`pulumi-resource-fleet`. It starts here because its schema describes this package's types."""

from fleet_provider.engine.plugin.server import main
from fleet_provider.startup import collect_garbage_rarely
from pulumi_fleet.native.schema import package_schema

collect_garbage_rarely()
main(package_schema)
