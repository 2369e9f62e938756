"""What a user's SSH config means for cloud nodes that do not exist yet."""

import asyncio

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.keys import generate_private_key
from fleet_provider.lifecycle.cloud.login_check import check_login
from fleet_provider.model.record import Keys
from fleet_provider.spec import load_spec
from tests.support.deployment import Deployment


def test_a_config_that_must_resolve_every_name_passes_the_check_before_a_replace(home):
    (home / ".ssh/config").write_text("CanonicalizeHostname yes\nCanonicalizeFallbackLocal no\n")
    asyncio.run(check_login(load_spec({"nodes": 1}), Keys(generated=generate_private_key())))


def test_a_config_that_ssh_rejects_fails_the_preview_of_a_create(sandbox, home, monkeypatch):
    (config := home / "broken").write_text("Prot 22\n")
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(config))
    with pytest.raises(FleetError, match="option: prot"):
        Deployment("train").preview(backends=["aws"], nodes=1)
