"""GPU nodes in private subnets of your own VPC, with an NFS file system such as EFS at /mnt/shared."""

import shlex

import pulumi

from pulumi_fleet import Fleet

config = pulumi.Config()
share = shlex.quote(f"{config.require('fileSystem')}:/")

train = Fleet(
    "train",
    backends=["aws"],
    nodes=2,
    resources={"gpu": "L4:1"},
    aws={
        "subnet_ids": config.require_object("subnets"),
        # The file system's own group must admit this one on TCP 2049.
        "security_group_ids": [config.require("storageGroup")],
        "public_ips": False,
    },
    login={"proxy_jump": config.require("jumpHost")},
    source_ranges=[config.require("vpcRange")],
    setup=[
        "apt-get -o DPkg::Lock::Timeout=300 update",
        "apt-get -o DPkg::Lock::Timeout=300 install -y nfs-common",
        f"mount --mkdir -t nfs4 -o nfsvers=4.1,hard,noresvport {share} /mnt/shared",
    ],
)

pulumi.export("addresses", train.addresses)
pulumi.export("security_group_id", train.security_group_id)
