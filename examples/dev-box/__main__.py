"""A GPU box that stops itself when idle. What is in /data stays, whatever happens to the machine."""

import pulumi

from pulumi_fleet import Fleet, Volume

config = pulumi.Config()

data = Volume("data", backend="aws", availability_zone=config.require("zone"), size="200GB")

box = Fleet(
    "box",
    name="box",
    nodes=1,
    resources={"gpu": config.require("gpu")},
    mounts={"/data": data.id},
    job_dir="/data/jobs",
    autostop="2h",
    source_ranges=[config.require("sshFrom")],
)

pulumi.export("addresses", box.addresses)
pulumi.export("volume_id", data.id)
