"""get, list and aggregatedList, which work alike for every collection."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleet_sandbox.gcp.errors import Json
from fleet_sandbox.gcp.filters import compile_filter
from fleet_sandbox.gcp.names import link, resolve
from fleet_sandbox.gcp.pages import by_scope, page_size, take_page
from fleet_sandbox.gcp.state import Context

_MAX_RESULTS = 500


@dataclass(frozen=True)
class Collection:
    """`message` is Google's type for one item; `scope` is `zones`, `regions`, `global` or empty."""

    name: str
    message: str
    scope: str
    describe_all: Callable[[Context], Iterable[Json]]
    filters: tuple[str, ...] = ("name",)

    def get(self, context: Context) -> Json:
        return context.find(self._by_path(context))

    def list(self, context: Context) -> Json:
        items, token = self._page(context, f"{context.path}/")
        return {"selfLink": link(context.path), "items": items, "nextPageToken": token}

    def aggregated_list(self, context: Context) -> Json:
        items, token = self._page(context, f"projects/{context.project}/")
        zones = context.world.zones
        scopes = (f"{self.scope}/{place}" for place in (zones if self.scope == "zones" else zones.values()))
        return {
            "selfLink": link(context.path),
            "items": by_scope(items, self.name, scopes),
            "nextPageToken": token,
        }

    def _by_path(self, context: Context) -> dict[str, Json]:
        return {resolve(item["selfLink"], context.project): item for item in self.describe_all(context)}

    def _page(self, context: Context, prefix: str) -> tuple[Iterable[Json], str | None]:
        wanted = compile_filter(context.query.get("filter", ""), self.filters)
        hidden = context.state.made_by_clients() if context.effect == "lag" else set()
        items = {
            path: item
            for path, item in self._by_path(context).items()
            if path.startswith(prefix) and path not in hidden and wanted(item)
        }
        size = page_size(context.query, "maxResults", _MAX_RESULTS)
        return take_page(items, context.query.get("pageToken", ""), size, tiny=context.effect == "page")
