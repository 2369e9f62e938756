"""Tables and prose in a terminal of 80 columns, and the prompt."""

import signal
import subprocess
import sys

import pytest

from fleet_provider.cli.console import fitted, print_table


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize(("length", "stays_whole"), [(32, True), (70, False)])
def test_a_sentence_folds_before_a_name_does_and_nothing_is_cut(capsys, length, stays_whole):
    print_table(["TIME", "WHAT", "EVENT"], [["2026-01-01 10:00", "n" * length, "a word " * 20]])
    shown = capsys.readouterr().out
    assert ("n" * length in shown, shown.count("n"), shown.count("word")) == (stays_whole, length, 20)
    assert max(map(len, shown.splitlines())) <= 80


def test_prose_keeps_its_indent_and_splits_no_path(monkeypatch):
    text = f"  - {'word ' * 15}/{'p' * 90}"
    assert fitted(text) == text
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert fitted(text).split("\n") == [f"  -{' word' * 15}", f"    /{'p' * 90}"]


ASKING = """
import asyncio, signal
from fleet_provider.cli.console import Progress, confirmation

async def action():
    print(confirmation(Progress(None), yes=False)("Go?"))

signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(action())
"""


def test_ctrl_c_at_a_prompt_inside_the_event_loop_means_no():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", ASKING], **pipes) as process:
        assert process.stderr.read(3) == b"Go?"
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stdout.read().split()) == (0, [b"False"])
