import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import asyncssh
import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from tests.support.hosts import endpoint, failure, run
from tests.support.sshd import public_line

SECRET = "correct-horse-marker"


@pytest.fixture
def agent(monkeypatch):
    """Returns a function that adds a key file to a running ssh-agent."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/agent"
        with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            monkeypatch.setenv("SSH_AUTH_SOCK", path)

            def add(file, passphrase=None):
                text = asyncssh.read_private_key(file, passphrase).export_private_key()
                subprocess.run(["ssh-add", "-q", "-"], input=text, check=True)

            yield add
            process.terminate()


def only_key(rack, host, **options):
    key = rack.new_key("only", **options)
    host.authorize(public_line(key))
    return key


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_each_kind_of_key_logs_in_from_a_file_as_text_and_by_agent(rack, host, agent, kind):
    key = only_key(rack, host, kind=kind)
    run.look(endpoint(host, identity_file=str(key)))
    run.look(endpoint(host, identity_file=None, private_key=key.read_text()))
    agent(key)
    run.look(endpoint(host, identity_file=None))
    assert host.logins() == 3


def test_an_encrypted_key_needs_its_passphrase_or_an_agent(rack, host, agent):
    key = only_key(rack, host, passphrase=SECRET)
    locked = endpoint(host, identity_file=str(key), own_key_only=True)
    message = failure("login", run.look, locked)
    assert str(key) in message and "encrypted" in message
    wrong = failure("login", run.look, endpoint(host, identity_file=str(key), passphrase=SECRET + "x"))
    assert "passphrase does not open" in wrong and SECRET not in wrong
    run.look(endpoint(host, identity_file=str(key), passphrase=SECRET))
    agent(key, SECRET)
    run.look(locked)
    assert host.logins() == 2


def test_a_refused_login_names_the_user_and_the_key_file(rack, host):
    host.authorize()
    message = failure("login", run.look, endpoint(host))
    assert host.user in message and str(rack.identity_file) in message


def test_having_no_key_is_an_error_with_a_remedy(host, home):
    (home / ".ssh/config").write_text("IdentityFile none")
    assert "identity_file" in failure("login", run.look, endpoint(host, identity_file=None))


def test_a_damaged_private_key_is_not_repeated_in_the_error(host):
    assert SECRET not in failure("login", run.look, endpoint(host, private_key=SECRET))


def test_the_default_key_is_used_when_none_is_named(rack, host, home):
    shutil.copy(rack.identity_file, home / ".ssh/id_ed25519")
    assert run.look(endpoint(host, identity_file=None)).inventory.cpus == 64


def test_the_environment_supplies_a_key_that_this_machine_lacks(rack, host, monkeypatch):
    elsewhere = endpoint(host, identity_file="~/a-colleagues-key")
    assert "~/a-colleagues-key" in failure("login", run.look, elsewhere)
    monkeypatch.setenv("PULUMI_FLEET_IDENTITY_FILE", str(rack.identity_file))
    assert run.look(elsewhere).inventory.cpus == 64


def test_own_key_only_falls_back_on_nothing(rack, host, agent, home, monkeypatch):
    agent(rack.identity_file)
    monkeypatch.setenv("PULUMI_FLEET_IDENTITY_FILE", str(rack.identity_file))
    (home / ".ssh/config").write_text(f"IdentityFile {rack.identity_file}")
    new = str(rack.new_key("new"))
    run.look(endpoint(host, identity_file=new))
    failure("login", run.look, endpoint(host, identity_file=new, own_key_only=True))


def test_the_named_key_goes_before_a_crowded_agent(rack, agent):
    host = rack.add("strict", options=["MaxAuthTries 2"])
    for number in range(3):
        agent(rack.new_key(f"other{number}"))
    assert run.look(endpoint(host)).inventory.cpus == 64


@pytest.mark.parametrize("setting", ["IdentitiesOnly yes", "IdentityAgent none"])
def test_the_config_can_rule_out_the_agent(rack, host, agent, home, setting):
    agent(rack.identity_file)
    (home / ".ssh/config").write_text(setting)
    failure("login", run.look, endpoint(host, identity_file=str(rack.new_key("other"))))


def test_the_agent_is_never_forwarded(rack, agent, home):
    host = rack.add("a", rc='echo "[$SSH_AUTH_SOCK]" >"$HOME/agent"')
    agent(rack.identity_file)
    (home / ".ssh/config").write_text("ForwardAgent yes")
    run.look(endpoint(host))
    assert (host.home / "agent").read_text() == "[]\n"


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("beside_the_key", [True, False])
def test_a_certificate_logs_in(rack, host, home, kind, beside_the_key):
    authority, key = rack.new_key("authority"), rack.new_key("certified", kind)
    host.authorize(f"cert-authority {public_line(authority)}")
    certificate = asyncssh.read_private_key(authority).generate_user_certificate(
        asyncssh.read_private_key(key), "id", principals=[host.user]
    )
    certificate.write_certificate(f"{key}-cert.pub" if beside_the_key else home / "certificate")
    (home / ".ssh/config").write_text("CertificateFile ~/certificate")
    assert run.look(endpoint(host, identity_file=str(key))).inventory.cpus == 64


def test_a_host_alias_gets_everything_from_an_included_config(rack, host, home, monkeypatch):
    (home / ".ssh/lab.conf").write_text(
        f'Host gpu?\n HostName {host.hostname}\n Port={host.port}\n User "{host.user}" # ours\n'
        f" IdentityFile {rack.identity_file}\n"
    )
    (home / "config").write_text("Include *.conf\nHost *\n User nobody\n UseKeychain yes\n")
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(home / "config"))
    assert run.look(Endpoint("gpu1")).inventory.cpus == 64


def test_a_generated_key_logs_in_by_its_public_half(host):
    private = generate_private_key()
    host.authorize(public_key(private, None, None))
    assert run.look(endpoint(host, private_key=private, own_key_only=True)).inventory.cpus == 64


def test_the_public_half_of_an_encrypted_file_needs_no_passphrase(rack):
    key = rack.new_key("pem")
    asyncssh.read_private_key(key).write_private_key(key, "pkcs8-pem", SECRET)
    assert public_key(None, str(key), None) == public_key(None, str(key), SECRET) == public_line(key)
    Path(f"{key}.pub").unlink()
    assert str(key) in failure("login", public_key, None, str(key), None)


def test_an_endpoint_shows_no_secret():
    assert SECRET not in repr(Endpoint("a", jump=Endpoint("b", private_key=SECRET, passphrase=SECRET)))


def test_endpoints_and_keys_are_imported_without_asyncssh():
    code = "import sys, fleet_provider.hosts.ssh.keys; print('asyncssh' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
