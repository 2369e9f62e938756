"""GPU nodes in private subnets of your own VPC, with an NFS file system such as EFS at /mnt/shared."""

import pulumi

from pulumi_fleet import Fleet

config = pulumi.Config()
share = f"nfs://{config.require('fileSystem')}/"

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
    mounts={"/mnt/shared": {"source": share, "options": "nfsvers=4.1,hard,noresvport"}},
)

pulumi.export("addresses", train.addresses)
pulumi.export("security_group_id", train.security_group_id)
