"""What every test gets: no real credentials, no network beyond loopback, and sandboxes on request."""

import gc
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fleet_sandbox
from fleet_sandbox.environment import isolated_environment
from tests.support.network_guard import NetworkGuard
from tests.support.stack import Stack

settings.register_profile(
    "ci", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("soak", settings.get_profile("ci"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "ci"))

# With the clouds' SDKs loaded, collecting garbage as often as by default takes an eighth of the tests' time.
gc.set_threshold(50_000)

# Under `nohup` or `&` these are ignored, which every process that a test signals would inherit.
for ignored, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
    if signal.getsignal(ignored) is signal.SIG_IGN:
        signal.signal(ignored, usual)


def _replace_environment(monkeypatch, variables):
    for name in os.environ.keys() - variables.keys():
        monkeypatch.delenv(name)
    for name, value in variables.items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="session", autouse=True)
def network_guard(tmp_path_factory):
    """Session-wide, so that fixtures of every scope are isolated too."""
    guard = NetworkGuard(tmp_path_factory.mktemp("guard"))
    guard.install()
    # A proxy on loopback would carry requests past the guard.
    base = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    base.pop("PULUMI_FLEET_FORCE", None)
    variables = isolated_environment(base, tmp_path_factory.mktemp("isolated"))
    variables["HOME"] = str(tmp_path_factory.mktemp("home"))
    # `ssh` finds its config by the user database, whatever HOME says.
    variables["PULUMI_FLEET_SSH_CONFIG"] = os.devnull
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [guard.python_path(), base.get("PYTHONPATH")]))
    with pytest.MonkeyPatch.context() as monkeypatch:
        _replace_environment(monkeypatch, variables)
        yield guard


@pytest.fixture(autouse=True)
def _stays_on_loopback(network_guard):
    yield
    if attempts := network_guard.take_attempts():
        pytest.fail(f"The test tried to reach beyond loopback: {', '.join(attempts)}", pytrace=False)


@pytest.fixture(autouse=True)
def _leaves_no_jobs(network_guard):
    """Tests share a journal and the names of their stacks, so `queue` would list an earlier test's jobs."""
    folder = Path(os.environ["PULUMI_FLEET_STATE_DIR"])
    yield
    for file in folder.glob("journal/*.jobs"):
        file.unlink()


@pytest.fixture
def start_sandbox(monkeypatch):
    """Starts a sandbox for the rest of the test, and points os.environ at it."""
    with ExitStack() as stack:

        def start(world=None):
            started = stack.enter_context(fleet_sandbox.Sandbox(world))
            _replace_environment(monkeypatch, started.environment())
            return started

        yield start


@pytest.fixture
def sandbox(start_sandbox):
    return start_sandbox()


@pytest.fixture
def stack(sandbox, tmp_path):
    """An empty Pulumi stack on the sandbox's backend."""
    return Stack(tmp_path / "project")
