"""A Ray job that runs a task on every live node, and says where they ran."""

import os
import socket

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
def where():
    return f"{socket.gethostname()}={os.environ.get('SITE')}"


ray.init()
places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
print("ran on", *sorted(ray.get([where.options(scheduling_strategy=place).remote() for place in places])))
