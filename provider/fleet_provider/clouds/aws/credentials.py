"""Builds botocore's sessions and STS's requests from a fleet's options and its stack's settings."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import botocore.session
from botocore.configprovider import ConstantProvider
from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials
from botocore.loaders import Loader, create_loader

from fleet_provider.model.access import CloudAccess
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.spec import AwsOptions

Role = Mapping[str, Any]
"""A role to assume, as the stack's config writes it."""

_FILES = {
    "sharedConfigFiles": "config_file",
    "sharedCredentialsFiles": "credentials_file",
    "customCaBundle": "ca_bundle",
}
_FLAGS = {"useFipsEndpoint": "use_fips_endpoint", "useDualstackEndpoint": "use_dualstack_endpoint"}
_WEB_IDENTITY = "assumeRoleWithWebIdentity"


def roles_of(options: AwsOptions, access: CloudAccess) -> list[tuple[str, Role]]:
    """Returns the roles to assume in order, each with the name of the setting that it comes from."""
    settings, own = access.settings, options.assume_role
    roles = [(f"aws:{_WEB_IDENTITY}", settings[_WEB_IDENTITY])] if _WEB_IDENTITY in settings else []
    if "assumeRoles" in settings:
        return roles + [("aws:assumeRoles", role) for role in settings["assumeRoles"]]
    if own:
        role = {"roleArn": own.role_arn, "sessionName": own.session_name, "externalId": own.external_id}
        roles.append(("aws.assume_role", role))
    return roles


def role_request(setting: str, role: Role) -> dict[str, Any]:
    request = {
        "RoleArn": role["roleArn"],
        "RoleSessionName": role.get("sessionName") or "pulumi-fleet",
        "DurationSeconds": int(role.get("duration") or role.get("durationSeconds") or 0),
        "ExternalId": role.get("externalId"),
        "Policy": role.get("policy"),
        "PolicyArns": [{"arn": arn} for arn in role.get("policyArns", ())],
        "SourceIdentity": role.get("sourceIdentity"),
        "Tags": [{"Key": key, "Value": value} for key, value in role.get("tags", {}).items()],
        "TransitiveTagKeys": role.get("transitiveTagKeys"),
        "WebIdentityToken": _web_token(role) if setting.endswith(_WEB_IDENTITY) else None,
    }
    return {name: value for name, value in request.items() if value}


def own_session(profile: str | None, access: CloudAccess) -> botocore.session.Session:
    """Returns the session that has the credentials from before any role is assumed."""
    session, settings = _session(profile, access), access.settings
    if "accessKey" in settings:
        session.set_credentials(settings["accessKey"], settings["secretKey"], settings.get("token"))
    elif not (profile or access.predates_settings or os.environ.get("AWS_ACCESS_KEY_ID")):
        # Pulumi's provider reads these older names, and botocore does not.
        key, secret = os.environ.get("AWS_ACCESS_KEY"), os.environ.get("AWS_SECRET_KEY")
        if key and (secret := os.environ.get("AWS_SECRET_ACCESS_KEY") or secret):
            session.set_credentials(key, secret, os.environ.get("AWS_SESSION_TOKEN"))
    return session


def role_session(
    profile: str | None, access: CloudAccess, assume: Callable[[], dict[str, Any]]
) -> botocore.session.Session:
    session = _session(profile, access)
    session.register_component("credential_provider", CredentialResolver([_Role(assume)]))
    return session


def _session(profile: str | None, access: CloudAccess) -> botocore.session.Session:
    session = botocore.session.Session(profile=profile)
    # Sessions share the service models, as parsing EC2's takes longer than most calls.
    session.register_component("data_loader", _loader(os.environ.get("AWS_DATA_PATH")))
    for name, value in access.settings.items():
        if name in _FILES:
            session.set_config_variable(_FILES[name], str(Path(os.path.expandvars(value)).expanduser()))
        elif name in _FLAGS:
            session.set_config_variable(_FLAGS[name], value)
    if not (profile or access.predates_settings) and (named := os.environ.get("AWS_PROFILE")):
        # Unlike Pulumi's provider, botocore prefers AWS_DEFAULT_PROFILE.
        session.get_component("config_store").set_config_provider("profile", ConstantProvider(named))
    return session


def _web_token(role: Role) -> str:
    if token := role.get("webIdentityToken"):
        return str(token)
    path = role.get("webIdentityTokenFile") or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")
    try:
        return Path(path).expanduser().read_text().strip()
    except (OSError, RuntimeError, ValueError):
        why = (
            f"`aws:{_WEB_IDENTITY}` needs a `webIdentityToken`, or a `webIdentityTokenFile` that is readable."
        )
        raise CloudError("credentials", "NoWebIdentityToken", why) from None


@functools.cache
def _loader(search_path: str | None) -> Loader:
    return create_loader(search_path)


class _Role(CredentialProvider):
    """Credentials that are fetched on first use, and again before they expire."""

    def __init__(self, fetch: Callable[[], dict[str, Any]]) -> None:
        super().__init__()
        self._fetch = fetch

    def load(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(self._fetch, "assume-role")
