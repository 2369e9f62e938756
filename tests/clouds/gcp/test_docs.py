import re
from pathlib import Path

import pytest

from fleet_provider.clouds import gcp
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.methods import PERMISSIONS

PAGE = Path(__file__).parents[3] / "docs/guides/gcp.md"


def test_the_documented_role_has_exactly_the_permissions_that_the_calls_take():
    documented = set(re.findall(r"^ *- compute\.(\S+)$", PAGE.read_text(), re.MULTILINE))
    assert documented == {permission for needed in PERMISSIONS.values() for permission in needed}


def test_the_table_of_methods_holds_exactly_those_that_are_called():
    files = (file for file in Path(gcp.__file__).parent.glob("*.py") if file.name != "methods.py")
    assert {name for file in files for name in re.findall(r'"([A-Z]\w+\.[a-z_]+)"', file.read_text())} == set(
        PERMISSIONS
    )
    with pytest.raises(LookupError):
        Api("team-a").get("Instances.suspend")
