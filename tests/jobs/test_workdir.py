"""What `run --workdir` sends, what it says of the rest, and what it leaves on this computer."""

import asyncio
import os
import subprocess
import tarfile

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.workdir import packed
from tests.support.commands import PULUMI_FLEET, share
from tests.support.job_fleets import cluster, deployed
from tests.support.polling import eventually


class Warnings(list):
    warn = list.append

    def status(self, text):
        pass


def project(folder, files, *repositories):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in repositories:
        subprocess.run(["git", "init", "--quiet", folder / name], check=True, capture_output=True)
    return folder


def sent(folder):
    """Returns the names in the archive, with a slash after each folder, and the warnings."""

    async def main():
        async with packed(folder, warnings) as archive:
            with archive.open("rb") as file:
                file.seek(0)
                with tarfile.open(fileobj=file) as tar:
                    return {entry.name + "/" * entry.isdir() for entry in tar}

    warnings = Warnings()
    return asyncio.run(main()), "\n".join(warnings)


@pytest.mark.parametrize("repositories", [(), (".",), ("sub",), (".", "sub")])
def test_what_git_ignores_stays_here_with_or_without_a_repository(tmp_path, repositories):
    kept = {".gitignore": ".env\n.venv/", "a b/é.py": "", "sub/.gitignore": "x"}
    folder = project(tmp_path, kept | {".env": "", ".venv/bin/python": "", "sub/x": ""}, *repositories)
    (folder / "out/empty").mkdir(parents=True)
    assert sent(folder) == ({*kept, "a b/", "sub/", "out/", "out/empty/"}, "")


def test_an_ignore_file_deep_in_a_plain_folder_counts(tmp_path):
    project(tmp_path, {"a/b/.gitignore": ".env", "a/b/.env": "", "a/.env": ""})
    assert sent(tmp_path)[0] == {"a/", "a/.env", "a/b/", "a/b/.gitignore"}


@pytest.mark.parametrize(
    ("files", "repositories"),
    [
        ({"work/.gitignore": "*"}, ()),
        ({"work/.gitignore": "*"}, ("work",)),
        ({".gitignore": ".env"}, (".",)),
    ],
)
def test_a_workdir_whose_files_are_all_ignored_is_refused(tmp_path, files, repositories):
    project(tmp_path, files | {"work/.env": ""}, *repositories)
    with pytest.raises(FleetError, match="Git ignores every file in the workdir"):
        sent(tmp_path / "work")


def test_an_inner_repository_whose_files_are_all_ignored_sends_none(tmp_path):
    project(tmp_path, {"a.py": "", "sub/.gitignore": "*", "sub/.env": ""}, ".", "sub")
    assert sent(tmp_path)[0] == {"a.py", "sub/"}


def test_a_folder_that_is_itself_ignored_is_sent_with_a_warning(tmp_path):
    project(
        tmp_path, {".gitignore": "build", "build/.gitignore": ".env", "build/.env": "", "build/a": ""}, "."
    )
    names, warning = sent(tmp_path / "build")
    assert names == {".gitignore", "a"}
    assert "Git ignores the workdir" in warning and "It holds: .gitignore, a." in warning


def test_what_cannot_arrive_whole_is_named(tmp_path):
    modules = '[submodule "lib"]\npath = lib\n'
    folder = project(tmp_path / "work", {".gitignore": ".env", ".env": "", ".gitmodules": modules}, ".")
    (folder / "lib").mkdir()
    os.mkfifo(folder / "pipe")
    for name, target in {"data": "../data", "secret": ".env", "fine": ".gitignore"}.items():
        (folder / name).symlink_to(target)
    names, warning = sent(folder)
    assert names == {".gitignore", ".gitmodules", "lib/", "data", "secret", "fine"}
    assert [line.split()[1] for line in warning.splitlines()[1:]] == ["lib", "data", "pipe", "secret"]


def test_without_git_ignore_files_are_warned_of_and_only_a_repository_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert sent(project(tmp_path, {"a": ""})) == ({"a"}, "")
    names, warning = sent(project(tmp_path, {".gitignore": "a"}))
    assert (names, warning.endswith("all of it is sent: .gitignore, a.")) == ({"a", ".gitignore"}, True)
    with pytest.raises(FleetError, match="Cannot ask Git"):
        sent(project(tmp_path, {".git/HEAD": ""}))


def test_a_killed_run_leaves_no_archive(rack, tmp_path):
    host, scratch = rack.add("a"), tmp_path / "scratch"
    scratch.mkdir()
    file = share(tmp_path / "f.json", deployed(**cluster(rack, host)))
    host.put_tool("tar", f"touch {tmp_path}/unpacking; exec sleep 600")
    workdir = project(tmp_path / "work", {".gitignore": ""})
    command = [PULUMI_FLEET, "run", "--from", file, "--workdir", workdir, "--", "true"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as running:
        try:
            eventually((tmp_path / "unpacking").exists)
        finally:
            running.kill()
    assert list(scratch.iterdir()) == []
