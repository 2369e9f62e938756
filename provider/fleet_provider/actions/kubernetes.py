"""Asks Kubernetes contexts side by side. The client is imported only then, as it is optional and slow."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from fleet_provider.actions.threads import read_in_thread
from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import each, now
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.kubernetes import Context, ContextStatus

if TYPE_CHECKING:
    from fleet_provider.schedulers.kubernetes.kubeconfig import Kubeconfig

T = TypeVar("T")

# Each request has a short limit of its own. These are for an answer that never ends.
_CHECK_SECONDS, _LOOK_SECONDS = 25, 120


@dataclass(frozen=True)
class ContextsReport:
    time: datetime
    contexts: tuple[ContextStatus, ...]
    unread: Mapping[str, str]
    """The error of each context that could not be read."""

    @property
    def ready(self) -> bool:
        return not self.unread and all(context.ready for context in self.contexts)


async def list_contexts() -> list[Context]:
    kubeconfig = _kubeconfig()
    from fleet_provider.schedulers.kubernetes import api

    _, failures = await _ask(api.check, kubeconfig, kubeconfig.contexts, _CHECK_SECONDS)
    return [
        Context(
            name=name,
            current=name == kubeconfig.current,
            server=kubeconfig.server(name),
            answers=name not in failures or isinstance(failures[name], api.Refused),
            error=_line(failures[name]) if name in failures else None,
        )
        for name in kubeconfig.contexts
    ]


async def report_contexts(names: Sequence[str], reporter: Reporter) -> ContextsReport:
    kubeconfig, names = _kubeconfig(), list(dict.fromkeys(names))
    for name in names:
        kubeconfig.require(name)
    from fleet_provider.schedulers.kubernetes import api

    reporter.status("asking Kubernetes")
    seen, failures = await _ask(api.look, kubeconfig, names, _LOOK_SECONDS)
    contexts = tuple(seen[name] for name in names if name in seen)
    firsts: dict[str | None, str] = {}
    for context in contexts:
        if (first := firsts.setdefault(kubeconfig.server(context.name), context.name)) != context.name:
            reporter.warn(f"{context.name} has the same server as {first}, so its GPUs are counted twice.")
        if context.pods_error:
            reporter.warn(f"The free GPUs of {context.name} are unknown. {_line(context.pods_error)}")
    return ContextsReport(
        now(), contexts, {name: _line(failures[name]) for name in names if name in failures}
    )


def _kubeconfig() -> "Kubeconfig":
    # A folder of manifests named `kubernetes` can be found too, but has no origin.
    if not ((found := find_spec("kubernetes")) and found.origin):
        raise FleetError(
            "Kubernetes' client is not installed. Install pulumi-fleet with its extra, as in "
            "`pip install './pulumi-fleet[kubernetes]'`."
        )
    from fleet_provider.schedulers.kubernetes.kubeconfig import read_kubeconfig

    return read_kubeconfig()


async def _ask(
    call: Callable[["Kubeconfig", str], T], kubeconfig: "Kubeconfig", names: Iterable[str], seconds: int
) -> tuple[Mapping[str, T], Mapping[str, Exception]]:
    async def ask(name: str) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await read_in_thread(call, kubeconfig, name)
        except TimeoutError:
            raise CouldNotAsk(f"Its answer was not complete after {seconds} s.") from None

    return await each(names, ask)


def _line(error: object) -> str:
    """Others' words must not start a line that looks like ours."""
    return " ".join(str(error).split())
