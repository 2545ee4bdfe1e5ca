"""Edited files, damaged weights and caches, killed runs, and homes that cannot be written."""

import importlib.util
import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import sunward
from judging import needs_sandbox
from support import (
    ARTIFACT_ENTRIES,
    PROGRAM,
    assert_close,
    build,
    call,
    contents,
    entries,
    output_of,
    refusal,
    sunward_json,
)

TRIPLED = """sunward graph 1
input x: f32[8, 32]
y: f32[i < 8, j < 32] = x[i, j] * 3.0
output y
"""
CREATE = """#include "model.h"
int main(int argc, char** argv) {
  classifier_instance* model;
  const sunward_status status = classifier_create(argv[argc - 1], 1, &model);
  return status == SUNWARD_OK ? 0 : status == SUNWARD_BAD_WEIGHTS ? 1 : 2;
}
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.graph").write_text(TRIPLED)
    return tmp_path / "m.graph"


def edit(file):
    file.write_text(text := file.read_text() + "# My edit.\n")
    return text


def add_files(folder):
    added = {"kernels/mine.tile": "a", "kernels/old/v1.txt": "b", "notes/.hidden": "c"}
    for name, text in added.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return added


@pytest.mark.parametrize("how", ["optimize", "save"])
def test_edited_and_added_files_outlive_the_artifact(how, model, classifier_copy):
    folder = classifier_copy
    kernel, source = min(folder.glob("kernels/*.tile")), min(folder.glob("kernels/*.cpp"))
    moved = {file.relative_to(folder): edit(file) for file in (kernel, source, folder / "model.h")}
    added = add_files(folder)
    (folder / "kernels" / "link").symlink_to("nowhere")
    for again in (False, True):
        if how == "save":
            sunward.optimize(model, budget=0).save(folder)
        else:
            assert ("kept-1/" in str(build(model, folder).report["warnings"])) != again
        assert entries(folder) == ARTIFACT_ENTRIES | {"notes", "kept-1"}
        assert contents(folder / "kept-1") == {name: text.encode() for name, text in moved.items()}
        assert {name: (folder / name).read_text() for name in added} == added
        assert (folder / "kernels" / "link").is_symlink()
        assert len(list(folder.glob("kernels/*.tile"))) == 2


def test_a_written_kernel_is_never_taken_for_a_generated_one(model, tmp_path):
    folder = build(model, tmp_path / "out").folder
    [kernel] = folder.glob("kernels/*.tile")
    text = edit(kernel)
    build(model, folder, f"--kernel={kernel.stem}={kernel}")
    assert (kernel.read_text(), entries(folder)) == (text, ARTIFACT_ENTRIES)
    sunward.load(folder).save(tmp_path / "saved")
    for own in (folder, tmp_path / "saved"):
        build(model, own)
        assert (own / "kept-1" / "kernels" / kernel.name).read_text() == text


def test_an_artifact_without_a_record_loses_no_text(model, classifier_copy):
    (classifier_copy / "kernels" / "generated.json").unlink()
    texts = {text for name, text in contents(classifier_copy).items() if name.parent.name}
    build(model, classifier_copy)
    assert texts <= set(contents(classifier_copy).values())
    assert len(list(classifier_copy.glob("kernels/*.tile"))) == 1


def flipped(data, byte, bit=0):
    return data[:byte] + bytes([data[byte] ^ 1 << bit]) + data[byte + 1 :]


def test_a_flipped_bit_anywhere_in_the_weights_is_noticed(classifier_copy, tmp_path):
    file = classifier_copy / "weights.safetensors"
    whole = file.read_bytes()
    source, program = tmp_path / "create.c", tmp_path / "create"
    source.write_text(CREATE)
    output_of("cc", source, "-I", classifier_copy, classifier_copy / "model.so", "-o", program)
    assert call(program, file).returncode == 0
    for byte in [*range(0, len(whole), 37), len(whole) - 1]:
        file.write_bytes(flipped(whole, byte, byte % 8))
        with pytest.raises(sunward.InputError, match="damaged"):
            sunward.load(classifier_copy)
    assert "damaged" in refusal("run", classifier_copy)
    assert call(program, file).returncode == 1


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "flipped": lambda data: flipped(data, len(data) // 2) if data else b"?",
    "garbage": lambda data: b"\xff" * len(data),
}


def cached_files(home):
    return [file for file in (home / "cache").rglob("*") if file.is_file()]


@pytest.mark.parametrize("target", ["cpu", "opencl", "cuda"])
def test_a_damaged_cache_heals(target, model, tmp_path, monkeypatch):
    if target == "cuda" and not importlib.util.find_spec("nvidia"):
        pytest.skip("needs NVRTC")
    monkeypatch.setenv("SUNWARD_HOME", str(tmp_path))
    flags = ["--target", target, *(["--arch", "sm_80"] if target == "cuda" else [])]
    library = (build(model, tmp_path / "out", *flags).folder / "model.so").read_bytes()
    files = [file for file in cached_files(tmp_path) if file.suffix != ".seal"]
    assert len(files) >= 3
    every = list(DAMAGE.values())
    for turn in range(len(every) if os.environ.get("SUNWARD_TEST_FULL") else 1):
        damaged = {}
        for number, file in enumerate(files):
            damaged[file] = every[(number + turn) % len(every)](file.read_bytes())
            file.write_bytes(damaged[file])
        assert (build(model, tmp_path / "out", *flags).folder / "model.so").read_bytes() == library
        assert [file for file in files if file.read_bytes() == damaged[file]] == []


def test_a_changed_digit_in_the_ceilings_is_not_kept_as_the_best_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("SUNWARD_HOME", str(tmp_path))
    sunward_json("machine", "show", "--threads=1")
    [file] = (tmp_path / "cache").glob("*.toml")
    damaged = file.read_text().replace("count = 1", "count = 9")
    assert damaged != file.read_text()
    file.write_text(damaged)
    assert sunward_json("machine", "show", "--threads=1")["engines"][0]["count"] == 1


def test_a_later_run_clears_up_after_a_killed_one_only(model, tmp_path, monkeypatch):
    work, scratch = tmp_path / "work", tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    os.mkfifo(tmp_path / "go")
    waiting = tmp_path / "cxx"  # Holds a run at its first call of the compiler.
    waiting.write_text(f'#!/bin/sh\necho > "{tmp_path}/go"; while kill -0 $PPID; do sleep .1; done')
    waiting.chmod(0o755)

    def start(name):
        held = os.environ | {"SUNWARD_CXX": str(waiting)}
        run = subprocess.Popen([PROGRAM, "optimize", model, "-o", work / name], env=held)
        (tmp_path / "go").read_text()
        return run

    with start("live") as live:
        try:
            in_use = entries(work), entries(scratch)
            with start("killed") as killed:
                killed.kill()
            assert len(entries(work)) == 2
            build(model, work / "out")
            assert (entries(work) - {"out"}, entries(scratch)) == in_use
        finally:
            live.kill()


@pytest.mark.parametrize(
    "home", [pytest.param("read-only", marks=needs_sandbox), "unset", "a file"]
)
def test_a_home_that_cannot_be_written_stops_nothing(home, model, tmp_path, tmp_path_factory):
    spare = tmp_path_factory.getbasetemp() / "spare"  # Shared, so that the ceilings are too.
    spare.mkdir(exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.endswith("HOME")}
    environment["TMPDIR"] = str(spare)
    program = [PROGRAM]
    if home != "unset":
        environment["HOME"] = str(model if home == "a file" else tmp_path / "home")
    if home == "read-only":  # Permissions would not stop root.
        (tmp_path / "home" / ".cache" / "sunward" / "kernels").mkdir(parents=True)
        mounts = ["--dev-bind", "/", "/", "--ro-bind", tmp_path / "home", tmp_path / "home"]
        program = [shutil.which("bwrap"), *mounts, PROGRAM]
    for command in (
        ["bound", model],
        ["bound", model, "--machine=h100"],
        ["machine", "list"],
        ["knowledge"],
        ["optimize", model, "-o", tmp_path / "out", "--budget=0.01"],
        ["run", tmp_path / "out"],
        [
            "bench",
            model,
            "--solution",
            tmp_path / "out",
            "--no-sandbox",
            "--seconds=0",
            "--no-compile",
        ],
    ):
        assert json.loads(output_of(*program, *command, "--json", env=environment))["schema"] == 1
    x = np.ones((8, 32), np.float32)
    assert_close(sunward.load(tmp_path / "out")(x), 3 * x)


def test_a_private_artifact_stays_private(tmp_path):
    (tmp_path / "model.graph").write_text(TRIPLED)
    folder = build(tmp_path / "model.graph", tmp_path / "out").folder
    folder.chmod(0o700)
    build(tmp_path / "model.graph", folder)
    assert folder.stat().st_mode & 0o777 == 0o700
