"""The cheapest spot GPUs in the United States, from each cloud that has credentials."""

import pulumi

from pulumi_fleet import Fleet

config = pulumi.Config()

sweep = Fleet(
    "sweep",
    # Aims for four nodes, and makes do with one.
    nodes={"min": 1, "target": 4, "max": 4},
    resources={"gpu": config.get("gpu") or "L4:1"},
    regions=["us-*"],
    spot_policy="spot",
    # No failover goes above this, in dollars per node and hour.
    max_price=config.get_float("maxPrice") or 0.5,
    retry={"on_events": ["no-capacity", "interruption"], "duration": "30m"},
    source_ranges=[config.require("sshFrom")],
)

pulumi.export("addresses", sweep.addresses)
pulumi.export("price_per_hour", sweep.price_per_hour)
