"""A cluster of A3 Ultra or A4 machines in a Google Cloud reservation, wired for RDMA."""

import pulumi

from pulumi_fleet import Fleet

config = pulumi.Config()

train = Fleet(
    "train",
    reservation=config.require("reservation"),
    nodes=config.get_int("nodes") or 2,
    placement="cluster",
    gcp={"extra_networks": [config.require("dataNetwork")], "rdma_network": config.require("rdmaNetwork")},
    source_ranges=[config.require("sshFrom")],
)

pulumi.export("addresses", train.addresses)
pulumi.export("reclaimed_at", train.reclaimed_at)
