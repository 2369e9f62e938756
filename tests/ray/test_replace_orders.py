"""A replace that no diff of ours asked for."""

import asyncio

import pytest

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.tokens import DYNAMIC_RAY
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.record_codec import dump_record
from tests.ray.test_lifecycle import lab as lab


def test_a_replace_for_an_option_is_checked_before_ray_is_stopped(lab):
    fleet = lab.having(0)
    lab.ray.up(fleet)

    async def preview(has_diff, fields, **context):
        context["urn"] = f"urn:pulumi:dev::tests::{DYNAMIC_RAY}::ray"
        request = ResourceInputs.of(
            {**lab.ray.fields, **fields, "fleet": dump_record(fleet), "context": context}
        )
        kind = lab.ray._adapter()
        await kind.check(request, has_state=True, preview=True)
        if has_diff:
            assert (await kind.diff(lab.ray.cluster, request)).action == "none"
        await kind.check(request, has_state=False, preview=True)

    with pytest.raises(FleetError, match="Cannot start Ray"):
        asyncio.run(preview(False, {"python": "/no/python"}))
    with pytest.raises(FleetError, match="`retain_on_delete` keeps the old Ray"):
        asyncio.run(preview(True, {}, retain_on_delete=True))
    lab.set_jobs("tune")
    with pytest.raises(FleetError, match=r"(?s)Cannot replace the Ray cluster.*tune"):
        asyncio.run(preview(True, {}))
