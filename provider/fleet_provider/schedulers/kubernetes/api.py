"""Lists nodes and pods with the official client, and puts its errors into plain words."""

import json
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, TypeVar

import urllib3
from kubernetes import client, config
from urllib3.exceptions import HTTPError, InsecureRequestWarning, NewConnectionError, ProxyError

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.model.kubernetes import ContextStatus
from fleet_provider.planning.redaction import hidden
from fleet_provider.schedulers.kubernetes.counting import Json, context_status, gpu_node, holder
from fleet_provider.schedulers.kubernetes.kubeconfig import Kubeconfig

T = TypeVar("T")

_REQUEST_SECONDS = 10
_PAGE = 500
_MOST_RESTARTS = 2
_HOLDING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
# Only a busy server is asked again, after the pause that it names.
_RETRIES = urllib3.Retry(connect=0, read=0, other=0, redirect=0, status=2, raise_on_status=False)
# The loader shares its temporary files between contexts, and offers each before it has written it.
_loading = threading.Lock()


class Refused(FleetError):
    """The API server answered with an error."""


def check(kubeconfig: Kubeconfig, name: str) -> None:
    """Raises if the context's nodes cannot be listed."""
    with _connected(kubeconfig, name) as api, _explained(api, "nodes"):
        _page(api.list_node, limit=1)


def look(kubeconfig: Kubeconfig, name: str) -> ContextStatus:
    with _connected(kubeconfig, name) as api:
        with _explained(api, "nodes"):
            nodes = listed(api.list_node, gpu_node)
        try:
            with _explained(api, "pods in all namespaces"):
                pods = (
                    listed(api.list_pod_for_all_namespaces, holder, field_selector=_HOLDING) if nodes else []
                )
        except FleetError as error:
            return context_status(name, nodes, (), str(error))
        return context_status(name, nodes, pods)


def listed(call: Callable[..., Any], keep: Callable[[Json], T | None], **options: object) -> list[T]:
    """Returns what `keep` makes of the items of all pages. If a page's token has expired, it starts over."""
    kept, token, restarts = list[T](), None, 0
    while True:
        try:
            page = _page(call, limit=_PAGE, _continue=token, **options)
        except client.ApiException as error:
            if error.status != HTTPStatus.GONE or restarts == _MOST_RESTARTS:
                raise
            kept, token, restarts = [], None, restarts + 1
            continue
        kept += filter(None, map(keep, page["items"]))
        if not (token := page["metadata"].get("continue")):
            return kept


def _page(call: Callable[..., Any], **options: object) -> Json:
    # The client's models are slow to build, and refuse values that a newer server may send.
    page = json.loads(call(_preload_content=False, _request_timeout=_REQUEST_SECONDS, **options).data)
    return {"items": page["items"] or (), "metadata": page["metadata"]}


@contextmanager
def _connected(kubeconfig: Kubeconfig, name: str) -> Iterator[client.CoreV1Api]:
    settings = client.Configuration()
    settings.retries = _RETRIES
    try:
        cluster, user = kubeconfig.access(name)
        document = {
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": ""}}],
        }
        with _loading:
            config.load_kube_config_from_dict(document, name, settings, persist_config=False)  # type: ignore[no-untyped-call]
        if "proxy-url" in cluster:  # Older clients pass over it.
            settings.proxy, settings.no_proxy = cluster["proxy-url"], None
        host = re.escape(urllib3.util.parse_url(settings.host).host or "")
        connection = client.ApiClient(settings)
    except (OSError, config.ConfigException, ImportError) as error:
        raise FleetError(f"Its entries in the kubeconfig cannot be used. {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise FleetError("Its entries in the kubeconfig are not valid.") from None
    if not settings.verify_ssl:
        # The kubeconfig asks for this.
        warnings.filterwarnings("ignore", f".*'{host}'", InsecureRequestWarning)
    try:
        yield client.CoreV1Api(connection)
    finally:
        connection.rest_client.pool_manager.clear()


@contextmanager
def _explained(api: client.CoreV1Api, things: str) -> Iterator[None]:
    settings = api.api_client.configuration
    server, secrets = settings.host, [value.partition(" ")[2] for value in settings.api_key.values()]
    try:
        yield
    except client.ApiException as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise Refused(
                f"{server} refused the credentials, which may have expired. Log in again."
            ) from None
        said = f"{error.status} {error.reason}"
        with suppress(ValueError, LookupError, TypeError):
            said = str(json.loads(error.body or "")["message"])[:400]
        raise Refused(hidden(f"{server} did not list {things}: {said}", secrets)) from None
    except HTTPError as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ProxyError):
            server, cause = f"the proxy to {server}", cause.original_error
        if isinstance(cause, urllib3.exceptions.TimeoutError) and not isinstance(cause, NewConnectionError):
            raise CouldNotAsk(f"{server} gave no answer in {_REQUEST_SECONDS} s.") from None
        said = getattr(cause.__cause__, "strerror", None) or re.sub(r" \(_ssl.*", "", str(cause))
        raise CouldNotAsk(hidden(f"Cannot reach {server}: {said}.", secrets)) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        # Such an error may quote the request's headers.
        raise CouldNotAsk(
            f"{server} gave no list of {things}. Check the context's server and token."
        ) from None
