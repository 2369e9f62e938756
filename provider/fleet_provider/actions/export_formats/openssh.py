"""Writes logins as an OpenSSH config, or as arguments for `ssh`."""

import shlex
from collections.abc import Iterator, Sequence

from fleet_provider.actions.export_formats.hops import ExportedFleet, Hop
from fleet_provider.hosts.ssh.option_text import escaped, quoted


def ssh_config(fleets: Sequence[ExportedFleet]) -> str:
    return "\n".join(_block(hop) for fleet in fleets for hop in fleet.hops)


def _block(hop: Hop) -> str:
    options = [("HostName", escaped(hop.hostname)), ("Port", str(hop.port)), ("User", quoted(hop.user))]
    options += _options(hop)
    if hop.jump:
        options.append(("ProxyJump", hop.jump.alias))
    elif not hop.proxy_command:
        options.append(("ProxyJump", "none"))
    return f"Host {hop.alias}\n" + "".join(f"    {name} {value}\n" for name, value in options)


def arguments(hop: Hop) -> list[str]:
    """Returns the options for an `ssh` that gets the address, port and user elsewhere, and has no config."""
    options = list(_options(hop))
    if jump := hop.jump:
        command = ["ssh", *arguments(jump), "-p", str(jump.port), "-l", jump.user]
        command += ["-W", f"[{hop.hostname}]:{hop.port}", jump.hostname]
        options.append(("ProxyCommand", escaped(shlex.join(command))))
    return [word for name, value in options for word in ("-o", f"{name}={value}")]


def _options(hop: Hop) -> Iterator[tuple[str, str]]:
    yield from (("IdentityFile", quoted(escaped(path))) for path in hop.identity_files)
    yield from (("CertificateFile", quoted(escaped(path))) for path in hop.certificate_files)
    if hop.known_hosts:
        # A command carries the pinned keys, so that the export is one file.
        lines = " ".join(f'"{line}"' for line in hop.known_hosts)
        yield "KnownHostsCommand", f'/usr/bin/printf "%%s\\n" {lines}'
        yield "HostKeyAlias", hop.alias
        yield "UserKnownHostsFile", "/dev/null"
        yield "StrictHostKeyChecking", "yes"
    if hop.control_path:
        yield "ControlPath", quoted(escaped(hop.control_path))
    if hop.proxy_command:
        yield "ProxyCommand", escaped(hop.proxy_command)
