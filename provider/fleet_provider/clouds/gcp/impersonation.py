"""Credentials that act as a service account.

The SDK's own class takes no plain HTTP endpoint, and takes an outage for a lack of rights.
"""

from collections.abc import Sequence
from datetime import datetime

from google.api_core.exceptions import from_http_response
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession

from fleet_provider.clouds.gcp.errors import translated
from fleet_provider.model.cloud_errors import CloudError

_ACCOUNTS = "projects/-/serviceAccounts/"
_SECONDS = 60


class Impersonated(Credentials):
    def __init__(
        self, source: Credentials, account: str, delegates: Sequence[str], endpoint: str, scope: str
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.service_account_email = account.removeprefix(_ACCOUNTS)
        self._source = source
        self._url = f"{endpoint}/v1/{_ACCOUNTS}{self.service_account_email}:generateAccessToken"
        chain = [_ACCOUNTS + delegate.removeprefix(_ACCOUNTS) for delegate in delegates]
        self._body = {"scope": [scope], "delegates": chain}

    def refresh(self, request: object) -> None:
        try:
            with translated(), AuthorizedSession(self._source) as session:  # type: ignore[no-untyped-call]
                response = session.post(self._url, json=self._body, timeout=_SECONDS)
                if not response.ok:
                    raise from_http_response(response)  # type: ignore[no-untyped-call]
                granted = response.json()
        except CloudError as error:
            if error.kind in ("transient", "credentials"):
                raise
            why = (
                f"Cannot impersonate {self.service_account_email}: {error.message.rstrip('.')}. "
                "The caller needs roles/iam.serviceAccountTokenCreator on it, or on the first delegate."
            )
            raise CloudError("credentials", error.code, why) from None
        self.token = granted["accessToken"]
        # Google gives UTC, and the SDK compares times without a zone.
        self.expiry = datetime.fromisoformat(granted["expireTime"]).replace(tzinfo=None)
