"""Arguments arrive unchanged under any login shell."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fleet_provider.hosts.ssh.commands import command_line, run_command
from tests.support.hosts import PATIENCE, endpoint, run

pytestmark = pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish", "tcsh"])

PLAIN = [*"\\'\"`!$*?~#%&;|<>(){}[]=^@-,: anc01", "\\\\", "!!", "%self", "=sh", "$(id)", "{a,b}"]
ODD = ["\n", "\r", "\t", "\x01", "\x7f", "\udcff", "\udcc3", "\uf600", "\u00a0", "\\\n", "é", "😀"]
WORDS = st.one_of(
    st.lists(st.lists(st.sampled_from(pieces), max_size=6).map("".join), min_size=4, max_size=12)
    for pieces in (PLAIN, PLAIN + ODD)
)
KNOWN = ["a\nb\n", "wow!x", "two\\\\", "", "it's"]
PRINT = [shutil.which("printf"), "%s\\0"]


@functools.cache
def find(shell):
    found = shutil.which(shell, path=os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]))
    assert found, f"These tests need {shell}. Run `make test`, which provides it."
    return found


@pytest.fixture(scope="module")
def shell_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shells")
    # Without this folder, fish would start to make completions from every manual page.
    for name in (".cache", ".local/share"):
        (folder / name / "fish/generated_completions").mkdir(parents=True)
    return folder


def printed(words):
    return b"".join(os.fsencode(word) + b"\0" for word in words)


@settings(max_examples=settings.default.max_examples // 4)
@given(words=WORDS, with_env=st.booleans(), locale=st.sampled_from(["C", "C.UTF-8"]))
@example(words=KNOWN, with_env=True, locale="C")
@example(words=PLAIN, with_env=False, locale="C")
@example(words=[*ODD, "x" * 20_000], with_env=True, locale="C.UTF-8")
def test_arguments_round_trip(shell, shell_home, words, with_env, locale):
    line = command_line([*PRINT, *words], with_env=with_env)
    variables = {"PATH": os.defpath, "HOME": shell_home, "SHELL": find(shell), "LC_ALL": locale}
    variables["PULUMI_FLEET_HOST_DIR"] = shell_home
    done = subprocess.run([find(shell), "-c", line], env=variables, capture_output=True, cwd=shell_home)
    assert (done.stdout, done.stderr) == (printed(words), b"")


def test_commands_and_our_scripts_run_over_ssh(shell, rack):
    host = rack.add("a", rc=f'export SHELL={find(shell)}; exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"')
    output = bytearray()

    async def work(hosts):
        assert (await hosts.look(endpoint(host))).inventory.cpus == 64
        for words in ([*PRINT, *KNOWN], ["echo one\necho two"]):
            line = command_line(words, with_env=True)
            await run_command(
                run.connections, endpoint(host), line, lambda _, data: output.extend(data), PATIENCE
            )

    run(work)
    assert output == printed(KNOWN) + b"one\ntwo\n"
