"""Nodes, pods and kubeconfigs, as Kubernetes writes them."""

import yaml

GPU = "nvidia.com/gpu"
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}


def node(name, offered=None, labels=H100, *, capacity=None, ready="True", **spec):
    offered = {GPU: "8"} if offered is None else offered
    conditions = [{"type": "Ready", "status": ready}] if ready else []
    status = {"allocatable": offered, "capacity": capacity or offered, "conditions": conditions}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def container(gpus, name="main", resource=GPU, **more):
    return {"name": name, "image": "none", "resources": {"limits": {resource: str(gpus)}}, **more}


def pod(name, on, gpus=1, phase="Running", **spec):
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"nodeName": on, "containers": [container(gpus)], **spec},
        "status": {"phase": phase},
    }


def taint(key, effect="NoSchedule", **value):
    return {"key": key, "effect": effect, **value}


def write_kubeconfig(path, current=None, **contexts):
    """Each context is a cluster and a user, which get its name."""
    document = {
        "current-context": current,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": cluster} for name, (cluster, _) in contexts.items()],
        "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return path
