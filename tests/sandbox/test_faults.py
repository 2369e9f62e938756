"""Which calls a fault strikes, and how it travels over HTTP."""

from contextlib import closing
from http.client import HTTPConnection, RemoteDisconnected

import pytest

from fleet_sandbox.faults import Call, DropConnection, Fault, Faults
from fleet_sandbox.http import Response, Server

LAUNCH = Call("aws", "RunInstances", True, region="us-east-1", zone="us-east-1a")
LIST = Call("aws", "DescribeInstances", False, region="us-east-1")
EXEC = Call("ssh", "exec", True, host="gpu1")


@pytest.mark.parametrize(
    ("fields", "struck"),
    [
        ({}, [LAUNCH, LIST, EXEC]),
        ({"service": "gcp"}, []),
        ({"action": "Describe*"}, [LIST]),
        ({"mutating": True}, [LAUNCH, EXEC]),
        ({"zone": "us-east-1?"}, [LAUNCH]),
        ({"region": "us-west-2"}, []),
        ({"host": "gpu1"}, [EXEC]),
        ({"effect": "lag"}, [LIST]),
        ({"effect": "no-capacity"}, [LAUNCH]),
        ({"skip": 1, "times": 1}, [LIST]),
    ],
)
def test_a_fault_strikes_only_the_calls_that_it_names(fields, struck):
    faults = Faults([Fault(**fields)])
    assert [call for call in (LAUNCH, LIST, EXEC) if faults.on_call(call)] == struck
    assert faults.calls == [LAUNCH, LIST, EXEC]


def test_faults_take_turns_and_a_delay_does_not_hide_them():
    faults = Faults()
    faults.add(effect="delay", seconds=0.001, times=1)
    first, second = faults.add(effect="throttle", times=1), faults.add(effect="deny")
    assert [faults.on_call(LIST) for _ in range(3)] == [first, second, second]
    assert faults.armed == [second]
    faults.clear()
    assert faults.on_call(LIST) is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"effect": "delay"}, "needs `seconds`"),
        ({"service": "ssh", "effect": "page"}, "does not apply to ssh"),
    ],
)
def test_a_fault_that_could_do_nothing_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Fault(**fields)


class Recorder:
    def __init__(self):
        self.faults, self.requests = Faults(), []

    def handle(self, request):
        fault = self.faults.on_call(LAUNCH)
        self.requests.append(request)
        if fault:
            raise DropConnection
        return Response(201, {"X-Count": str(len(self.requests))}, request.body)


@pytest.fixture
def served():
    service = Recorder()
    with (
        Server(service, service.faults) as server,
        closing(HTTPConnection(server.url.removeprefix("http://"))) as connection,
    ):
        yield service, connection


def test_one_connection_carries_many_requests(served):
    service, connection = served
    ports = set()
    for count in ("1", "2"):
        connection.request("POST", "/a%2Fb?x=1+2&y=", b"body", {"X-Name": "value"})
        response = connection.getresponse()
        assert (response.status, response.getheader("X-Count"), response.read()) == (201, count, b"body")
        ports.add(connection.sock.getsockname())
    request = service.requests[0]
    assert (request.path, request.query, request.headers["x-name"]) == (
        "/a%2Fb",
        {"x": "1 2", "y": ""},
        "value",
    )
    assert len(ports) == 1


def test_a_lost_reply_has_acted_and_a_watcher_sees_both_sides(served):
    service, connection = served
    service.faults.add(effect="lose-reply")
    seen = []
    with service.faults.watch(lambda _, moment: seen.append((moment, len(service.requests)))):
        connection.request("POST", "/")
        with pytest.raises(RemoteDisconnected):
            connection.getresponse()
    assert seen == [("before", 0), ("after", 1)]
