"""Reads credentials, project, region and endpoints from where Google's own tools keep them."""

import configparser
import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_provider.model.cloud_errors import CloudError

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
LOGIN_REMEDY = (
    "Run `gcloud auth application-default login`, or set GOOGLE_CREDENTIALS or GOOGLE_OAUTH_ACCESS_TOKEN."
)

_CREDENTIAL_VARIABLES = ("GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_CREDENTIALS", "GOOGLE_APPLICATION_CREDENTIALS")


@dataclass(frozen=True)
class Login:
    credentials: "Credentials"
    principal: str
    project: str | None = None


def has_credentials() -> bool:
    saved = _gcloud_folder() / "application_default_credentials.json"
    return bool(_variable(*_CREDENTIAL_VARIABLES)) or os.access(saved, os.R_OK)


def project() -> str | None:
    named = _variable("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
    return named or _gcloud_property("core", "project")


def region() -> str | None:
    return _variable("GOOGLE_REGION", "CLOUDSDK_COMPUTE_REGION") or _gcloud_property("compute", "region")


def endpoint(service: str) -> str:
    """Returns the endpoint without the version's path, which gcloud's setting has and the clients add."""
    url = (
        _variable(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}") or f"https://{service}.googleapis.com"
    )
    return url.rstrip("/").removesuffix(f"/{service}/v1").removesuffix("/v1")


def log_in() -> Login:
    if token := _variable("GOOGLE_OAUTH_ACCESS_TOKEN"):
        return _with_token(token)
    if key := _variable("GOOGLE_CREDENTIALS"):
        return _with_key(key)
    import google.auth.exceptions

    try:
        return _login(*google.auth.default(scopes=[SCOPE]))
    except (google.auth.exceptions.GoogleAuthError, OSError) as error:
        raise CloudError("credentials", "NoCredentials", f"{error.args[0]} {LOGIN_REMEDY}") from None


def _with_token(token: str) -> Login:
    from google.auth.credentials import Credentials

    class FixedToken(Credentials):
        def refresh(self, request: object) -> None:
            """There is no other token, so let Google's own refusal through."""
            self.token = token

    # The HTTP library would quote a malformed header, and so the token, in its error.
    if not (token.isascii() and token.isprintable()):
        why = "GOOGLE_OAUTH_ACCESS_TOKEN is not a token. Set it from `gcloud auth print-access-token`."
        raise CloudError("credentials", "InvalidCredentials", why)
    return Login(FixedToken(), "the holder of GOOGLE_OAUTH_ACCESS_TOKEN")  # type: ignore[no-untyped-call]


def _with_key(key: str) -> Login:
    import google.auth.exceptions

    try:
        info = json.loads(key if key.startswith("{") else Path(key).expanduser().read_bytes())
        return _login(*google.auth.load_credentials_from_dict(info, scopes=[SCOPE]))  # type: ignore[no-untyped-call]
    except (google.auth.exceptions.GoogleAuthError, OSError, ValueError):
        # The original error may quote the value, which is a secret.
        why = "GOOGLE_CREDENTIALS must hold Google's JSON key, or the path of a readable file with one."
        raise CloudError("credentials", "InvalidCredentials", why) from None


def _login(credentials: "Credentials", own_project: str | None) -> Login:
    email = getattr(credentials, "service_account_email", None) or getattr(credentials, "account", None)
    return Login(credentials, email or "application default credentials", own_project)


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _gcloud_folder() -> Path:
    if chosen := _variable("CLOUDSDK_CONFIG"):
        return Path(chosen)
    return Path(os.environ.get("APPDATA", "") if os.name == "nt" else Path.home() / ".config") / "gcloud"


def _gcloud_property(section: str, name: str) -> str | None:
    folder = _gcloud_folder()
    active = _variable("CLOUDSDK_ACTIVE_CONFIG_NAME")
    with contextlib.suppress(OSError, ValueError):
        active = active or (folder / "active_config").read_text().strip()
    parser = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, ValueError):
        parser.read(folder / "configurations" / f"config_{active or 'default'}")
        return parser.get(section, name) or None
    return None
