import base64
import hmac

import asyncssh
import pytest

from tests.support.hosts import Run, endpoint, failure, fingerprint, run
from tests.support.sshd import public_line


@pytest.fixture
def known_hosts(home):
    return home / ".ssh/known_hosts"


@pytest.fixture
def other_key(rack):
    return public_line(rack.new_key("other"))


def entry(host):
    return f"[{host.hostname}]:{host.port}"


def test_a_key_is_pinned_at_first_contact_and_a_change_is_refused(host, home, known_hosts):
    (home / ".ssh/config").write_text("StrictHostKeyChecking no")
    target, old = endpoint(host), host.host_key
    run.look(target)
    assert run.connections.pins == {run.connections.pin_name(target): old}
    assert run.connections.first_contacts == {target.label}
    assert not known_hosts.exists()

    pinned = Run(run.connections.pins)
    pinned.look(target)
    assert not pinned.connections.first_contacts
    host.change_host_key()
    message = failure("host-key", pinned.look, target)
    assert all(part in message for part in (target.label, fingerprint(old), fingerprint(host.host_key)))
    assert list(pinned.connections.pins.values()) == [old]
    assert host.logins() == 2


def test_given_keys_alone_decide(host, known_hosts, other_key):
    known_hosts.write_text(f"{entry(host)} {other_key}\n")
    run.look(endpoint(host, host_keys=(other_key, f"{host.hostname} {host.host_key}")))
    assert not run.connections.pins
    known_hosts.write_text(f"{entry(host)} {host.host_key}\n")
    failure("host-key", run.look, endpoint(host, host_keys=(other_key,)))
    assert "not a public key" in failure("host-key", run.look, endpoint(host, host_keys=("SHA256:abc",)))


def test_known_hosts_wins_over_a_pin(host, known_hosts, other_key):
    label = endpoint(host).label
    known_hosts.write_text(f"damaged\n@odd a b\n{entry(host)} {host.host_key}\n")
    stale = Run({label: other_key})
    stale.look(endpoint(host))
    assert (stale.connections.pins, stale.connections.first_contacts) == ({label: host.host_key}, set())
    known_hosts.write_text(f"{entry(host)} {other_key}\n")
    assert "known_hosts" in failure("host-key", Run({label: host.host_key}).look, endpoint(host))


def test_a_hashed_entry_counts(host, known_hosts, other_key):
    salt = bytes(20)
    parts = (salt, hmac.digest(salt, entry(host).encode(), "sha1"))
    known_hosts.write_text(
        "|1|{}|{} ".format(*(base64.b64encode(part).decode() for part in parts)) + other_key
    )
    failure("host-key", run.look, endpoint(host))


def test_a_gateways_own_key_says_nothing_against_the_machine_on_another_port(host, known_hosts, other_key):
    known_hosts.write_text(f"{host.hostname} {other_key}\n")
    run.look(endpoint(host))
    assert run.connections.first_contacts == {endpoint(host).label}


def test_a_host_key_alias_is_looked_up_in_the_configured_file(host, home, other_key):
    (home / ".ssh/config").write_text("HostKeyAlias lab\nUserKnownHostsFile ~/missing %d/keys")
    (home / "keys").write_text(f"lab {other_key}\n")
    failure("host-key", run.look, endpoint(host))


def test_keys_from_a_command_and_a_list_of_revoked_keys_count(host, home, other_key):
    config = home / ".ssh/config"
    config.write_text(f'KnownHostsCommand /bin/echo %H "{other_key}"')
    assert "known_hosts" in failure("host-key", run.look, endpoint(host))
    config.write_text("KnownHostsCommand /bin/false")
    assert "KnownHostsCommand exited with 1" in failure("login", run.look, endpoint(host))
    config.write_text(f"RevokedHostKeys {host.root}/host_ed25519.pub")
    assert "revoked" in failure("host-key", run.look, endpoint(host))


def test_a_revoked_key_is_refused_even_when_pinned(host, known_hosts):
    known_hosts.write_text(f"@revoked * {host.host_key}\n")
    assert "revoked" in failure("host-key", Run({endpoint(host).label: host.host_key}).look, endpoint(host))


def test_the_key_type_that_we_can_check_is_negotiated(rack):
    kinds = ("ed25519", "ecdsa", "rsa")
    host = rack.add("a", host_key_kinds=kinds)
    for kind in kinds:
        run.look(endpoint(host, host_keys=(host.host_key_of(kind),)))
    assert host.logins() == 3


def test_a_key_of_another_type_is_a_mismatch(rack, other_key):
    host = rack.add("a", host_key_kinds=("ecdsa",))
    assert fingerprint(host.host_key) in failure("host-key", run.look, endpoint(host, host_keys=(other_key,)))


def test_a_certificate_counts_only_from_the_listed_authority(rack, host, known_hosts, other_key):
    authority = rack.new_key("authority")
    asyncssh.read_private_key(authority).generate_host_certificate(
        asyncssh.import_public_key(host.host_key), "id", principals=[host.hostname]
    ).write_certificate(host.root / "certificate")
    host.stop()
    host.start(f"HostCertificate {host.root}/certificate")

    known_hosts.write_text(f"@cert-authority * {public_line(authority)}\n")
    run.look(endpoint(host))
    assert not run.connections.first_contacts
    known_hosts.write_text(f"@cert-authority * {other_key}\n")
    assert "certificate" in failure("host-key", run.look, endpoint(host))
    known_hosts.write_text(f"@cert-authority * {other_key}\n{entry(host)} {host.host_key}\n")
    run.look(endpoint(host))
