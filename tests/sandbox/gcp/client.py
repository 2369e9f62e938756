"""Google's real clients, pointed at a sandbox, and request bodies in the API's own JSON."""

import json

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.cloud import compute_v1
from google.oauth2.credentials import Credentials

ZONE, REGION = "us-central1-a", "us-central1"
UBUNTU = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64"
GPU_IMAGE = (
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
)
TERMINATE = {"onHostMaintenance": "TERMINATE"}
SPOT = {"provisioningModel": "SPOT", "instanceTerminationAction": "DELETE"}
BOUND = {**TERMINATE, "provisioningModel": "RESERVATION_BOUND", "instanceTerminationAction": "DELETE"}
PUBLIC = [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}]
SSH_RULE = {"name": "ssh", "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}]}


def boot_disk(auto_delete=True, **parameters):
    return [
        {"boot": True, "autoDelete": auto_delete, "initializeParams": {"sourceImage": UBUNTU, **parameters}}
    ]


def metadata(items):
    return {"items": [{"key": key, "value": value} for key, value in items.items()]}


def machine(name, **properties):
    return {"machineType": name, "scheduling": TERMINATE, **properties}


def reserved(name, machine_type="a3-highgpu-8g", **properties):
    key = "compute.googleapis.com/reservation-name"
    affinity = {"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [name]}
    return machine(machine_type, reservationAffinity=affinity, **properties)


class Client:
    def __init__(self, sandbox, token=None, project="team-a"):
        self.sandbox, self.gcp, self.project = sandbox, sandbox.gcp, project
        environment = sandbox.environment()
        self.url = environment["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"].removesuffix("/compute/v1/")
        self._token = token or environment["GOOGLE_OAUTH_ACCESS_TOKEN"]
        self._clients = {}

    def call(self, action, **request):
        service, method = action.split(".")
        if service not in self._clients:
            self._clients[service] = getattr(compute_v1, f"{service}Client")(
                credentials=Credentials(self._token), client_options={"api_endpoint": self.url}
            )
        send = getattr(self._clients[service], method)
        return send(request={"project": self.project, **request}, retry=None, timeout=30)

    def raw(self, method, path, **options):
        """For what the clients cannot send."""
        headers = {"Authorization": f"Bearer {self._token}"}
        return requests.request(method, self.url + path, **{"headers": headers, "timeout": 30, **options})

    def poll(self, operation, method="wait"):
        # The clients' own `result()` would poll Google itself, whatever the endpoint.
        for scope in ("zone", "region"):
            if place := getattr(operation, scope).rpartition("/")[2]:
                return self.call(
                    f"{scope.title()}Operations.{method}", operation=operation.name, **{scope: place}
                )
        return self.call(f"GlobalOperations.{method}", operation=operation.name)

    def finish(self, operation):
        for _ in range(10):
            if (operation := self.poll(operation)).status == compute_v1.Operation.Status.DONE:
                return operation
        raise AssertionError(f"{operation.name} never ended")

    def change(self, action, **request):
        return self.finish(self.call(f"{action}_unary", **request))

    def submit(self, properties=None, count=1, zone=ZONE, prefix="vm", request_id=None, **top):
        defaults = {"machineType": "n2-standard-2", "disks": boot_disk(), "networkInterfaces": [{}]}
        body = {
            "count": count,
            "perInstanceProperties": {f"{prefix}-{n}": {} for n in range(count)},
            "instanceProperties": defaults | (properties or {}),
            **top,
        }
        resource = compute_v1.BulkInsertInstanceResource.from_json(json.dumps(body))
        request = {"zone": zone, "bulk_insert_instance_resource_resource": resource, "request_id": request_id}
        return self.call("Instances.bulk_insert_unary", **request)

    def launch(self, *arguments, **options):
        return self.finish(self.submit(*arguments, **options))

    def vm(self, method="get", name="vm-0", **request):
        send = self.call if method.startswith("get") else self.change
        return send(f"Instances.{method}", zone=ZONE, instance=name, **request)

    def names(self, **request):
        return [vm.name for vm in self.call("Instances.list", zone=ZONE, **request)]

    def add_firewall(self, **fields):
        rule = compute_v1.Firewall.from_json(json.dumps(SSH_RULE | fields))
        return self.change("Firewalls.insert", firewall_resource=rule)

    def submit_policy(self, name="own", **placement):
        policy = {"name": name, "group_placement_policy": {"collocation": "COLLOCATED", **placement}}
        return self.call("ResourcePolicies.insert_unary", region=REGION, resource_policy_resource=policy)

    def causes(self, operation):
        peers = self.call(
            "ZoneOperations.list", zone=ZONE, filter=f'operationGroupId = "{operation.operation_group_id}"'
        )
        return [error for peer in peers if peer.name != operation.name for error in peer.error.errors]


def outcome(act):
    """`ok`, or `STATUS reason: message`. An operation's error has its UPPER_CASE code as the reason."""
    try:
        result = act()
    except GoogleAPICallError as error:
        return f"{int(error.code)} {error.errors[0]['reason']}: {error.errors[0]['message']}"
    if isinstance(result, compute_v1.Operation) and result.error.errors:
        first = result.error.errors[0]
        return f"{result.http_error_status_code} {first.code}: {first.message}"
    return "ok"
