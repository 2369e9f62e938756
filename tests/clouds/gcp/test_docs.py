import re
from pathlib import Path

import pytest

from fleet_provider.clouds import gcp
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.methods import PERMISSIONS, VOLUME_PERMISSIONS

PAGE = Path(__file__).parents[3] / "docs/guides/gcp.md"


def test_the_documented_roles_have_exactly_the_permissions_that_the_calls_take():
    fleets, volumes = (
        set(re.findall(r"^ *- compute\.(\S+)$", role, re.MULTILINE))
        for role in PAGE.read_text().split("includedPermissions:")[1:]
    )
    assert fleets == {permission for needed in PERMISSIONS.values() for permission in needed}
    assert volumes == {permission for needed in VOLUME_PERMISSIONS.values() for permission in needed} - fleets


def test_the_table_of_methods_holds_exactly_those_that_are_called():
    files = (file for file in Path(gcp.__file__).parent.glob("*.py") if file.name != "methods.py")
    assert {name for file in files for name in re.findall(r'"([A-Z]\w+\.[a-z_]+)"', file.read_text())} == set(
        PERMISSIONS | VOLUME_PERMISSIONS
    )
    with pytest.raises(LookupError):
        Api("team-a").get("Instances.suspend")
