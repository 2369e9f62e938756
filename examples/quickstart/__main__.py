"""An SSH fleet and a cluster in an AWS Capacity Block. The hosts and the block are the sandbox's."""

import pulumi

from pulumi_fleet import Fleet

config = pulumi.Config()

lab = Fleet(
    "lab",
    placement="cluster",
    ssh_config={"user": "ml", "hosts": config.get_object("hosts") or ["gpu1", "gpu2"]},
)
train = Fleet.from_yaml("train", "block-train.yml", nodes=config.get_int("nodes"))

pulumi.export("lab", lab.addresses)
pulumi.export("train", train.addresses)
pulumi.export("train_reclaimed_at", train.reclaimed_at)
