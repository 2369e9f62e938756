"""`orphans` and `release` on Pulumi Cloud, which lists only the stacks that you may read."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleet_provider.actions.census import take_census
from fleet_provider.model.identity import Ownership
from fleet_provider.planning.orphans import Census
from tests.recovery.grounds import refused
from tests.recovery.test_commands import run

STACK = {"orgName": "acme", "projectName": "ml", "stackName": "dev"}


@pytest.fixture
def log_in(sandbox, monkeypatch):
    """Points `pulumi` at a service on loopback, in which the user may read one empty stack."""
    replies = {
        "/api/user/stacks": {"stacks": [STACK]},
        "/api/stacks/acme/ml/dev": STACK,
        "/api/stacks/acme/ml/dev/export": {"version": 3, "deployment": {}},
        "/api/capabilities": {},
    }

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = replies.get(self.path.partition("?")[0])
            self.send_response(404 if reply is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(reply or {}).encode())

        def log_message(self, *_):
            pass

    def log_in(name, **more):
        replies["/api/user"] = {"githubLogin": name, "organizations": [{"githubLogin": "acme"}], **more}
        monkeypatch.setenv("PULUMI_BACKEND_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("PULUMI_ACCESS_TOKEN", "dummy")

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield log_in
        server.shutdown()


def doubted(census, *owners):
    return [owner for owner in owners if census.may_hide(Ownership("train", "a" * 16, "key", owner))]


def test_only_a_stack_that_was_read_or_would_be_listed_leaves_an_orphan(log_in):
    log_in("dev1")
    census, unseen = take_census(), ["acme/ml/prod/train", "acme/web/dev/train", "dev2/ml/dev/train", "label"]
    assert census.unread == {}
    assert doubted(census, "acme/ml/dev/train", "dev1/ml/removed/train", *unseen) == unseen


def test_a_teams_token_does_not_see_all_of_the_organization_that_it_is_named_for(log_in):
    log_in("acme", tokenInfo={"name": "ci", "team": "ml"})
    assert doubted(take_census(), "acme/ml/dev/train", "acme/ml/prod/train") == ["acme/ml/prod/train"]


def test_a_self_managed_backend_knows_nothing_of_an_organizations_stacks():
    assert doubted(Census({}), "organization/ml/old/train", "acme/ml/dev/train") == ["acme/ml/dev/train"]


def test_a_host_whose_stack_is_not_listed_is_not_released(log_in, rack, fleet):
    fleet.up(**rack.fields("train", 1))
    log_in("dev1")
    with refused(rack.sandbox, "may be in a stack", "--force"):
        run("release", "gpu1", "--yes")
