"""`orphans` and `release`: cleaning up after a state that is lost."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet_provider.cli.options import AsJson, IdentityFile, User, Yes

if TYPE_CHECKING:
    from fleet_provider.spec import Spec

Force = Annotated[
    bool, typer.Option("--force", help="Go ahead although it may be in use, or its stack cannot be read.")
]

# A running create shows a sign of life every 10 s.
_TIMEOUTS = {"takeover": 30}


def register(app: typer.Typer) -> None:
    app.command()(orphans)
    app.command()(release)


def orphans(
    delete: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Delete the orphan of this name or id. May be repeated."),
    ] = None,
    backend: Annotated[
        list[str] | None, typer.Option(metavar="CLOUD", help="By default, each cloud that has credentials.")
    ] = None,
    region: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An AWS region. By default, all of them.")
    ] = None,
    gcp_network: Annotated[
        str | None, typer.Option(metavar="PATH", help="A shared VPC, whose project has the firewall rules.")
    ] = None,
    force: Force = False,
    yes: Yes = False,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """List cloud resources that carry our tags and are in no stack."""
    from fleet_provider.cli.views import orphans as orphan_list
    from fleet_provider.spec import CloudSpec

    login = {"user": user, "identity_file": identity_file and str(identity_file)}
    spec = _stand_in(nodes="0..", backends=backend, regions=region, gcp={"network": gcp_network}, login=login)
    assert isinstance(spec, CloudSpec)
    if delete:
        orphan_list.delete(spec, delete, force=force, yes=yes, as_json=as_json)
    else:
        orphan_list.show(spec, as_json=as_json)


def release(
    host: Annotated[str, typer.Argument(metavar="[USER@]HOST[:PORT]", show_default=False)],
    jump: Annotated[str | None, typer.Option(metavar="HOST", help="Go through this jump host.")] = None,
    force: Force = False,
    yes: Yes = False,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Free a host from the claim of a fleet that is gone."""
    from fleet_provider.actions import release as stale_claim
    from fleet_provider.spec import SshSpec

    key = identity_file and str(identity_file)
    spec = _stand_in(ssh_config={"hosts": [host], "user": user, "identity_file": key, "proxy_jump": jump})
    assert isinstance(spec, SshSpec)
    stale_claim.release(spec, force=force, yes=yes, as_json=as_json)


def _stand_in(**fields: Any) -> "Spec":
    """The options as a spec, which checks them."""
    from fleet_provider.errors import FleetError
    from fleet_provider.spec import SpecError, load_spec

    try:
        return load_spec({**fields, "timeouts": _TIMEOUTS})
    except SpecError as error:
        raise FleetError("\n".join(map(str, error.problems))) from None
