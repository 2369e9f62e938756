"""botocore's descriptions of the services."""

from functools import cache
from typing import Any

# Name in a request's signature: botocore's name.
SERVICES = {
    "ec2": "ec2",
    "sts": "sts",
    "ssm": "ssm",
    "pricing": "pricing",
    "servicequotas": "service-quotas",
    "resource-groups": "resource-groups",
}


@cache
def service_model(service: str) -> Any:
    # Loading takes a noticeable moment, which a sandbox that never hears from AWS clients is spared.
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    name = SERVICES[service]
    return ServiceModel(Loader().load_service_model(name, "service-2"), name)


def protocol(service: str) -> str:
    return str(service_model(service).metadata["protocol"]) if service in SERVICES else "query"
