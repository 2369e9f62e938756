"""Makes and reads SSH keys. asyncssh is slow to import, so each function imports it when called."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.home import key_path

if TYPE_CHECKING:
    from asyncssh import SSHKey

# What precedes the seed in a private key: RFC 8410, section 7.
_ED25519_PKCS8 = bytes.fromhex("302e020100300506032b657004220420")


@dataclass(frozen=True)
class Identity:
    """As much of a key as could be read."""

    name: str
    private: "SSHKey | None" = None
    public: "SSHKey | None" = None
    """This may be known without the private key, which an agent may then hold."""
    problem: str = ""
    locked: bool = False
    on_device: bool = False
    """The file only points to a key on a FIDO device."""


def generate_private_key() -> str:
    import asyncssh

    return asyncssh.generate_private_key("ssh-ed25519").export_private_key("openssh").decode()


def derived_private_key(*secrets: str, form: str = "openssh") -> str:
    """Returns the same Ed25519 key for the same secrets. In the form "pkcs8-pem" its text is the same too."""
    import asyncssh

    seed = hashlib.sha256("\0".join(secrets).encode()).digest()
    return asyncssh.import_private_key(_ED25519_PKCS8 + seed).export_private_key(form).decode()


def public_key(private_key: str | None, identity_file: str | None, passphrase: str | None) -> str:
    """Returns the public half of a key, as "type base64"."""
    if private_key:
        identity = identity_from_text(private_key, passphrase)
    elif identity_file:
        identity = identity_from_file(identity_file, passphrase)
    else:
        raise HostError("login", "There is no key: set private_key or identity_file.")
    if identity.public is None:
        raise HostError("login", identity.problem)
    return key_line(identity.public)


def key_line(key: "SSHKey") -> str:
    return " ".join(key.export_public_key("openssh").decode(errors="replace").split()[:2])


def parse_public_key(text: str | bytes) -> "SSHKey | None":
    import asyncssh

    try:
        return asyncssh.import_public_key(text.strip())
    except ValueError:
        return None


def identity_from_text(text: str, passphrase: str | None) -> Identity:
    return _identity("private_key", text.encode(errors="replace"), passphrase, b"")


def identity_from_file(path: str, passphrase: str | None) -> Identity:
    name = f"the key file {path}"
    try:
        file = key_path(path)
        data = file.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        remedy = "Correct the path, or name a key in PULUMI_FLEET_IDENTITY_FILE."
        return Identity(name, problem=f"Cannot read {name}: {cause}. {remedy}")
    try:
        beside = Path(f"{file}.pub").read_bytes()
    except OSError:
        beside = b""
    return _identity(name, data, passphrase, beside)


def _identity(name: str, data: bytes, passphrase: str | None, beside: bytes) -> Identity:
    import asyncssh

    try:
        key = asyncssh.import_private_key(data.strip() + b"\n", passphrase or None)
    except ValueError as error:
        locked = "passphrase" in str(error).lower() or b"ENCRYPTED" in data
    else:
        if key.algorithm.startswith(b"sk-"):
            problem = f"Cannot sign with {name}: its key is on a FIDO device, and not in your SSH agent."
            return Identity(name, public=key.convert_to_public(), problem=problem, on_device=True)
        return Identity(name, private=key, public=key.convert_to_public())
    # OpenSSH's format keeps the public half in the clear, and the file may be a public key itself.
    public = parse_public_key(data) or (parse_public_key(beside) if locked else None)
    if locked and passphrase:
        return Identity(name, problem=f"The passphrase does not open {name}. Correct `passphrase`.")
    if locked:
        problem = f"Cannot use {name}: it is encrypted. Set passphrase, or add the key to your SSH agent."
    else:
        problem = f"Cannot use {name}: it holds no private key in OpenSSH or PEM format."
    return Identity(name, public=public, problem=problem, locked=locked)
