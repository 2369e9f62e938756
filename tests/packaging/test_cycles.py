"""No module of ours imports itself by way of others, not even from inside a function."""

from graphlib import CycleError, TopologicalSorter

import grimp


def cycle_in(*packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_our_modules_have_no_import_cycle():
    assert cycle_in("fleet_provider", "pulumi_fleet", "fleet_sandbox") == []


def test_a_cycle_through_an_import_inside_a_function_is_found(tmp_path, monkeypatch):
    package = tmp_path / "tangled"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "first.py").write_text("from tangled import second\n")
    (package / "second.py").write_text("def late():\n    from .first import second\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(cycle_in("tangled")) == {"tangled.first", "tangled.second"}
