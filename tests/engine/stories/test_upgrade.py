import os
import shutil
from pathlib import Path

import fleet_provider

NEXT_RELEASE = """

def _announcing(operation):
    async def announced(record, reporter, *rest):
        reporter.warn(f"the next release runs {operation.__name__}")
        return await operation(record, reporter, *rest)

    return announced


read, delete = _announcing(read), _announcing(delete)
"""


def test_the_installed_release_runs_whichever_one_saved_the_state(new_stack, lab, tmp_path, monkeypatch):
    stack = new_stack()
    lab.add("a")
    stack.declare(lab={"ssh_config": lab.login("a")})
    stack.up()

    package = shutil.copytree(Path(fleet_provider.__file__).parent, tmp_path / "next/fleet_provider")
    with (package / "lifecycle/fleet.py").open("a") as module:
        module.write(NEXT_RELEASE)
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    assert "the next release runs read" in stack.refresh()
    stack.preview("--expect-no-changes")
    assert "the next release runs delete" in stack.destroy()
    assert lab.leftovers() == []
