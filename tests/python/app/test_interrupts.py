"""Ctrl-C and SIGTERM, in the program and in Python."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import sunward
from support import DEMO, PATIENCE, PROGRAM, contents, entries

# A compiler that says when it has been called, and then waits while its gate exists.
GATED_COMPILER = """#!/bin/sh
touch "$0.called"
while [ -e "$0.gate" ]; do sleep 0.05; done
exec g++ "$@"
"""

OPTIMIZE_IN_PYTHON = """
import json, signal, sys, sunward
signal.signal(signal.SIGINT, signal.default_int_handler)
print(json.dumps(sunward.optimize(sys.argv[1], budget=1000, progress=True).report))
"""


@contextlib.contextmanager
def running(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, words):
    assert any(words in line for line in process.stderr), f"it ended without saying {words!r}"


def wait_for_compiler(process, gate):
    while not gate.with_suffix(".called").exists():
        assert process.poll() is None
        time.sleep(0.02)


def interrupt_tuning(process, number):
    wait_for_line(process, "tuning")
    process.send_signal(number)
    result, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, log
    report = json.loads(result)
    assert report["interrupted"]
    assert report["verified"]


@pytest.fixture
def gate(tmp_path_factory, monkeypatch):
    """Holds optimize before its first build until this file is removed."""
    compiler = tmp_path_factory.mktemp("compiler") / "cxx"
    compiler.write_text(GATED_COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("SUNWARD_CXX", os.fspath(compiler))
    file = compiler.with_suffix(".gate")
    file.touch()
    yield file
    file.unlink(missing_ok=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_tuning_keeps_a_verified_artifact(number, tmp_path):
    folder = tmp_path / "out"
    with running(PROGRAM, "optimize", DEMO, "-o", folder, "--budget=1000", "--json") as process:
        interrupt_tuning(process, number)
    assert entries(tmp_path) == {"out"}
    assert sunward.load(folder).outputs[0].name == "probabilities"


def test_a_signal_before_any_result_keeps_the_old_artifact(gate, classifier_copy):
    before = contents(classifier_copy)
    with running(PROGRAM, "optimize", DEMO, "-o", classifier_copy) as process:
        wait_for_compiler(process, gate)
        process.send_signal(signal.SIGINT)
        wait_for_line(process, "stopping")
        gate.unlink()
        assert process.wait(PATIENCE) == 130
    assert contents(classifier_copy) == before
    assert entries(classifier_copy.parent) == {"copy"}


def test_a_second_signal_leaves_at_once(gate, tmp_path):
    with running(PROGRAM, "optimize", DEMO, "-o", tmp_path / "out") as process:
        wait_for_compiler(process, gate)
        assert entries(tmp_path)
        process.send_signal(signal.SIGINT)
        wait_for_line(process, "stopping")
        time.sleep(0.5)  # Signals that come together count as one.
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert not entries(tmp_path)


def test_keyboard_interrupt_during_tuning_keeps_the_model():
    with running(sys.executable, "-c", OPTIMIZE_IN_PYTHON, DEMO) as process:
        interrupt_tuning(process, signal.SIGINT)


def test_keyboard_interrupt_before_any_result_is_raised(gate):
    with running(sys.executable, "-c", OPTIMIZE_IN_PYTHON, DEMO) as process:
        wait_for_compiler(process, gate)
        process.send_signal(signal.SIGINT)
        gate.unlink()
        result, log = process.communicate(timeout=PATIENCE)
    assert (result, log.splitlines()[-1]) == ("", "KeyboardInterrupt")
