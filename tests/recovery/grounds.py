"""The three places where a fleet can live, as the sandbox itself sees them."""

import json
import shlex
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from fleet_provider.errors import FleetError
from tests.recovery.traces import changing_nothing, is_lock

BACKENDS = ("ssh", "aws", "gcp")
# Signs of life come at a quarter of `takeover`, so with this they add few calls.
CALM = {"takeover": 3600, "connect": 30, "probe": 60, "ready": 120, "delete": 120, "settle": 0.3}
HASTY = CALM | {"takeover": 1.5}


@dataclass(frozen=True)
class Held:
    """A claimed host, or a machine."""

    name: str
    id: str
    birth: object = None
    """Tells a machine from an earlier one of its name."""


def ground_of(backend, sandbox):
    return {"ssh": Rack, "aws": Aws, "gcp": Gcp}[backend](sandbox)


class Ground:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    def env_on(self, name):
        files = self.guest(name).host_dir.glob("user-*/env")
        words = [
            word
            for file in files
            for word in shlex.split(file.read_text(), comments=True)
            if word != "export"
        ]
        return dict(word.split("=", 1) for word in words)

    def assert_is(self, deployment, fields, busy=False):
        """What exists is what the program declares and the state lists, once."""
        held, record = self.held(fields["name"]), deployment.record
        assert sorted(one.name for one in held) == sorted(map(self.name_of, deployment.instances))
        assert {one.id for one in held} <= {record.id}
        assert len({node.num for node in record.nodes}) == len(held)
        assert set(deployment.statuses) <= {"idle", "busy" if busy else "idle"}, [
            node.reason for node in record.nodes
        ]
        assert self.is_finished(fields["name"])
        for one in held:
            assert self.env_on(one.name) == fields.get("env", {}), one.name
        self.assert_shape(held, fields)


class Rack(Ground):
    backend = "ssh"

    def fields(self, name, size, first=1, **more):
        hosts = [f"gpu{first + at}" for at in range(size)]
        return {"name": name, "ssh_config": {"hosts": hosts}, "timeouts": CALM, **more}

    def claims(self, fleet):
        files = {
            name: host.host_dir.glob("shared/claim/*/claim.json") for name, host in self.sandbox.rack.items()
        }
        claims = {name: json.loads(file.read_text()) for name, found in files.items() for file in found}
        return {name: claim for name, claim in claims.items() if claim["fleet"] == fleet}

    def held(self, fleet):
        return [Held(name, claim["id"]) for name, claim in self.claims(fleet).items()]

    def is_finished(self, fleet):
        return {claim["finished"] for claim in self.claims(fleet).values()} == {True}

    def snapshot(self, fleet):
        return {name: (claim, self.env_on(name)) for name, claim in self.claims(fleet).items()}

    def name_of(self, instance):
        return instance["hostname"]

    def guest(self, name):
        return self.sandbox.rack[name]

    def mark_as_newer(self, fleet):
        for name in self.claims(fleet):
            (file,) = self.guest(name).host_dir.glob("shared/claim/*/claim.json")
            file.write_text(file.read_text().replace('"format":1', '"format":2'))

    def runs(self, name):
        return True

    def hide_once(self):
        self.sandbox.faults.add(service="ssh", action="login", times=1)

    def lose(self, name):
        """As when /var/tmp is aged out."""
        for file in list(self.guest(name).host_dir.rglob("*")):
            if file.is_file():
                file.unlink()

    def assert_shape(self, held, fields):
        assert sorted(one.name for one in held) == sorted(fields["ssh_config"]["hosts"])


class Cloud(Ground):
    def fields(self, name, size, first=1, **more):
        return {
            "name": name,
            "backends": [self.backend],
            "nodes": size,
            "instance_types": [self.machine_type],
            "resources": {"gpu": "1.."},
            "timeouts": CALM,
            **more,
        }

    def name_of(self, instance):
        return instance["instance_id"]

    def guest(self, name):
        return self.machine(name).guest

    def assert_shape(self, held, fields):
        assert len(held) == fields["nodes"]
        machines = [self.machine(one.name) for one in held]
        if fields.get("placement") == "cluster":
            assert len({self.place_of(machine) for machine in machines}) <= 1
        for machine in machines:
            assert self.tags_of(machine).items() >= fields.get("tags", {}).items()
            assert (machine.guest.home / "set-up").exists() == ("setup" in fields)
        assert self.open_ports(fields["name"]) == {22, *fields.get("ports", ())}


class Aws(Cloud):
    backend, machine_type, big_type, reservation = "aws", "g6.8xlarge", "p4d.24xlarge", "cr-0123456789abcdef0"

    def held(self, fleet):
        return [Held(one.id, one.tags["pulumi-fleet:id"]) for one in _of(fleet, self.sandbox.aws.instances())]

    def is_finished(self, fleet):
        return {group.tags["pulumi-fleet:state"] for group in self._anchors(fleet)} == {"finished"}

    def applied(self, fleet):
        return {group.tags["pulumi-fleet:applied"].partition(" ")[0] for group in self._anchors(fleet)}

    def _anchors(self, fleet):
        return [group for group in _of(fleet, self.sandbox.aws.security_groups()) if not is_lock(group)]

    def snapshot(self, fleet):
        aws = self.sandbox.aws
        machines = [(one.id, one.state, one.tags) for one in _of(fleet, aws.instances())]
        return machines, _of(fleet, [*aws.security_groups(), *aws.placement_groups(), *aws.addresses()])

    def machine(self, name):
        return next(one for one in self.sandbox.aws.instances() if one.id == name)

    def mark_as_newer(self, fleet):
        self.tag(fleet, {"pulumi-fleet:format": "2"})

    def tag(self, fleet, tags):
        held = _of(fleet, [*self.sandbox.aws.instances(), *self.sandbox.aws.security_groups()])
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        self.client().create_tags(Resources=[one.id for one in held], Tags=listed)

    def client(self):
        import boto3

        return boto3.Session().client("ec2", endpoint_url=self.sandbox.urls["aws"])

    def runs(self, name):
        return self.machine(name).state == "running"

    def hide_once(self):
        self.sandbox.faults.add(effect="lag", action="DescribeInstances", times=1)

    def place_of(self, machine):
        return machine.zone, machine.placement_group

    def tags_of(self, machine):
        return machine.tags

    def open_ports(self, fleet):
        groups = _of(fleet, self.sandbox.aws.security_groups())
        return {rule.from_port for group in groups for rule in group.ingress if rule.kind == "ipv4"}

    def lose(self, name):
        self.sandbox.aws.terminate_instance(name)

    def stop(self, name):
        self.sandbox.aws.stop_instance(name)

    def protect(self, name, protected=True):
        self.sandbox.aws.protect_instance(name, protected)

    def assert_shape(self, held, fields):
        super().assert_shape(held, fields)
        addresses = _of(fields["name"], self.sandbox.aws.addresses())
        assert {one.instance for one in addresses} <= {one.name for one in held}, "an address is idle"


class Gcp(Cloud):
    backend, machine_type, big_type, reservation = "gcp", "g2-standard-8", "a3-highgpu-8g", "h100-plain"

    def held(self, fleet):
        return [Held(vm.name, vm.labels["pulumi-fleet-id"], vm.id) for vm in self._machines(fleet)]

    def is_finished(self, fleet):
        return {mark["progress"]["finished"] for mark in self._marks(fleet) if "progress" in mark} == {True}

    def applied(self, fleet):
        return {mark["progress"]["applied"] for mark in self._marks(fleet) if "progress" in mark}

    def _marks(self, fleet):
        return [json.loads(rule.description)["pulumi-fleet"] for rule in self._rules(fleet)]

    def snapshot(self, fleet):
        machines = [(vm.id, vm.status, dict(vm.labels)) for vm in self._machines(fleet)]
        policies = [one for one in self.sandbox.gcp.policies() if f"pulumi-fleet-{fleet}-" in one.name]
        return machines, repr(self._rules(fleet)), repr(policies)

    def machine(self, name):
        return next(vm for vm in self.sandbox.gcp.instances() if vm.name == name)

    def mark_as_newer(self, fleet):
        for vm in self._machines(fleet):
            vm.labels["pulumi-fleet-format"] = "2"
        for rule in self._rules(fleet):
            rule.description = rule.description.replace('"format":1', '"format":2')

    def runs(self, name):
        return self.machine(name).status == "RUNNING"

    def hide_once(self):
        self.sandbox.faults.add(effect="lag", action="instances.aggregatedList", times=1)

    def place_of(self, machine):
        return machine.zone, tuple(machine.policies)

    def tags_of(self, machine):
        return machine.labels

    def open_ports(self, fleet):
        allowed = [entry for rule in self._rules(fleet) for entry in rule.allowed]
        return {int(port) for entry in allowed for port in entry.get("ports", ())}

    def lose(self, name):
        self.sandbox.gcp.delete_instance(name)

    def stop(self, name):
        self.sandbox.gcp.stop_instance(name)

    def protect(self, name, protected=True):
        self.sandbox.gcp.protect_instance(name, protected)

    def _machines(self, fleet):
        return [vm for vm in self.sandbox.gcp.instances() if vm.labels.get("pulumi-fleet-name") == fleet]

    def _rules(self, fleet):
        return [rule for rule in self.sandbox.gcp.firewalls() if f"pulumi-fleet-{fleet}-" in rule.name]


def _of(fleet, resources):
    return [one for one in resources if one.tags.get("pulumi-fleet:name") == fleet]


@contextmanager
def refused(sandbox, *words):
    """The block fails with all those words, and has changed nothing."""
    with changing_nothing(sandbox), pytest.raises(FleetError) as caught:
        yield
    assert all(word in str(caught.value) for word in words), caught.value


def launches(sandbox):
    return sum(call.action in ("RunInstances", "instances.bulkInsert") for call in sandbox.faults.calls)
