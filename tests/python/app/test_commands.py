"""Each command's results, as text and as JSON."""

import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import sunward
from support import (
    ARTIFACT_ENTRIES,
    DEMO,
    PROGRAM,
    assert_close,
    call,
    entries,
    make_model,
    random_weights,
    reference,
    refusal,
    save_model,
    sunward_json,
    sunward_text,
    tensor,
)

SLOW_MACHINE = """version = 1
name = "Slow"
isa = "x86-64-v3"
threads = 1
[[engine]]
name = "core"
count = 1
[[engine.rate]]
type = "f32"
flops_per_second = 1e6
operations_per_second = 1e12
[[memory]]
name = "DRAM"
bytes = 1000000000
bytes_per_second = 1e12
"""

RANGED_GRAPH = """sunward graph 1
size n: 1 to 100
input x: f32[n]
layer "twice" Mul
  y: f32[i < n] = 2 * x[i]
output y
"""

# It turns the additions of a kernel into subtractions.
FAULTY_COMPILER = """#!/bin/sh
for file; do case "$file" in */kernel.cpp) sed -i 's/ + / - /g' "$file";; esac; done
exec g++ "$@"
"""

CLASSIFIER_FLOPS = 2 * (8 * 14 * 14 * 27 + 8 * 10)


def assert_fits(text):
    assert max(map(len, text.splitlines())) <= 100


def test_version_is_the_package_version():
    assert sunward_text("--version") == f"sunward {sunward.__version__}\n"


@pytest.mark.parametrize("command", ["optimize", "run", "bound", "profile", "bench", "machine"])
def test_help(command):
    assert command in sunward_text("--help")
    text = sunward_text(command, "--help")
    assert "--json" in text
    assert_fits(text)


def test_optimize_document(classifier):
    report = classifier.report
    assert (report["target"], report["timing"], report["trials"]) == ("cpu", "measured", 0)
    assert report["verified"] is True
    assert report["verified_against"]
    assert 0 < report["bound_seconds"] < report["seconds"]
    assert (report["prefix"], report["threads"]) == ("classifier", 2)
    assert entries(classifier.folder) == ARTIFACT_ENTRIES
    covered = {layer for kernel in report["kernels"] for layer in kernel["layers"]}
    assert covered >= {"conv", "relu", "pool", "linear"}
    for kernel in report["kernels"]:
        files = {kernel["file"] + ".tile", kernel["file"] + ".cpp"}
        assert files <= entries(classifier.folder / "kernels")


def test_optimize_summary_and_progress(classifier_file, tmp_path):
    done = call(PROGRAM, "optimize", classifier_file, "-o", tmp_path, "--budget", "1")
    assert done.returncode == 0, done.stderr
    for words in ["measured", "of the bound", "just then", "interpreter", "waste most", "conv"]:
        assert words in done.stdout
    assert_fits(done.stdout)
    assert all(re.fullmatch(r"\[ *[\d.]+ s\] [ -~]+", line) for line in done.stderr.splitlines())


def test_summary_sums_layers_that_share_a_kernel(tmp_path):
    nodes = [helper.make_node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"]) for n in range(5)]
    ports = [tensor("x0", [16, 16])], [tensor("x5", [16, 16])]
    model = save_model(
        make_model(nodes, *ports, random_weights(0, w=(16, 16))), tmp_path / "m.onnx"
    )
    assert re.search(
        r"\(x[2-5]\)", sunward_text("optimize", model, "-o", tmp_path / "out", "--budget=0")
    )


def test_run_writes_one_output(classifier, image, tmp_path):
    np.save(tmp_path / "a=b.npy", image)
    arguments = ["run", classifier.folder, "--input", "image=a=b.npy", "-o", "y.npy"]
    report = sunward_json(*arguments, "--threads", "1", cwd=tmp_path)
    assert (report["timing"], report["threads"], report["made_up_inputs"]) == ("measured", 1, [])
    assert 0 < report["fastest_seconds"] <= report["seconds"]
    assert report["outputs"] == [{"name": "scores", "type": "float32", "shape": [1, 10]}]
    assert_close(np.load(tmp_path / "y.npy"), reference(classifier.model, {"image": image})[0])


def test_run_writes_several_outputs(embedding, tokens, tmp_path):
    for name, array in tokens.items():
        np.save(tmp_path / f"{name}.npy", array)
    flags = ["--input", "ids=ids.npy", "--input", "scale=scale.npy", "-o", "y.npz"]
    sunward_text("run", *flags, embedding.folder, cwd=tmp_path)
    scaled, logits = reference(embedding.model, tokens)
    with np.load(tmp_path / "y.npz") as outputs:
        assert_close(outputs["scaled"], scaled)
        assert_close(outputs["logits"], logits)


def test_run_says_which_inputs_it_made_up(embedding):
    assert re.search(r"ids .* made up", sunward_text("run", embedding.folder))


def test_run_refuses_unusable_output_files(embedding, classifier, image, tmp_path):
    assert "use .npz" in refusal("run", embedding.folder, "-o", tmp_path / "y.npy")
    assert ".npy or .npz" in refusal("run", classifier.folder, "-o", classifier.folder / "model.so")
    assert "folder" in refusal("run", classifier.folder, "-o", tmp_path / "missing" / "y.npy")
    np.save(tmp_path / "x.npy", image)
    flags = ["--input", "image=x.npy", "-o", tmp_path / "x.npy"]
    assert "holds the input" in refusal("run", classifier.folder, *flags, cwd=tmp_path)
    assert entries(tmp_path) == {"x.npy"}


def test_bound_document(classifier_file):
    report = sunward_json("bound", classifier_file)
    assert report["contraction_flops"] == CLASSIFIER_FLOPS
    assert report["other_flops"] > 0
    assert report["bytes_read"] == 4 * (3 * 16 * 16 + 8 * 27 + 8 * 10)
    assert report["bytes_written"] == 4 * 10
    seconds = report["seconds"]
    assert 0 < seconds["fused"] <= seconds["cache_aware"] <= seconds["unfused"]
    assert report["layers"][0]["name"] == "conv"
    assert sum(layer["contraction_flops"] for layer in report["layers"]) == CLASSIFIER_FLOPS


def test_cold_caches_raise_a_memory_bound(tmp_path):
    (tmp_path / "n.graph").write_text(RANGED_GRAPH)
    warm = sunward_json("bound", tmp_path / "n.graph")
    cold = sunward_json("bound", tmp_path / "n.graph", "--cache", "cold")
    assert (warm["cache"], cold["cache"]) == ("warm", "cold")
    assert cold["seconds"]["fused"] > warm["seconds"]["fused"]


def test_bound_table_lists_the_largest_layers_first(tmp_path):
    (tmp_path / "slow.toml").write_text(SLOW_MACHINE)
    text = sunward_text("bound", DEMO, "--all", "--machine", tmp_path / "slow.toml")
    assert_fits(text)
    assert text.index("mix.conv") < text.index("stem.conv") < text.index("head.linear")


def test_bound_on_a_machine_file(classifier_file, tmp_path):
    (tmp_path / "slow.toml").write_text(SLOW_MACHINE)
    report = sunward_json("bound", classifier_file, "--machine", tmp_path / "slow.toml")
    assert report["seconds"]["fused"] == pytest.approx(CLASSIFIER_FLOPS / 1e6)


def test_bound_takes_the_maximum_of_a_range(embedding_file):
    ranged = sunward_json("bound", "--dim", "seq=1:32", embedding_file)
    fixed = sunward_json("bound", "--dim", "seq=32", embedding_file)
    taken = {"dims_at_maximum": {"seq": 32}}
    assert ranged == fixed | taken | {"cases": [fixed["cases"][0] | taken]}
    assert "maximum" in sunward_text("bound", embedding_file, "--dim", "seq=1:32")


def test_sizes_of_a_graph_file(tmp_path):
    (tmp_path / "n.graph").write_text(RANGED_GRAPH)
    np.save(tmp_path / "x.npy", np.zeros(7, np.float32))
    for flags, size in [([], 100), (["--dim", "n=5"], 5), (["--input", "x=x.npy"], 7)]:
        assert sunward_json("bound", "n.graph", *flags, cwd=tmp_path)["bytes_read"] == 4 * size
    sunward_text("optimize", "n.graph", "-o", "out", "--dim", "n=5:9", "--budget=0", cwd=tmp_path)
    ran = sunward_json("run", "out", "--input", "x=x.npy", cwd=tmp_path)
    assert ran["inputs"][0]["shape"] == [7]
    assert "outside its range 5:9" in refusal("run", "out", "--dim", "n=10", cwd=tmp_path)


def test_machine_honours_the_affinity_mask():
    one_cpu = {min(os.sched_getaffinity(0))}
    report = sunward_json("machine", preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
    assert (report["threads"], report["topology"]["logical_cpus"]) == (1, 1)
    assert report["engines"][0]["rates"][0]["flops_per_second"] > 0
    assert all(memory["bytes_per_second"] > 0 for memory in report["memories"])


def test_machine_list_show_and_probe(tmp_path):
    names = [entry["name"] for entry in sunward_json("machine", "list")["machines"]]
    assert names[0] == "host" and "h100-sxm" in names
    assert "GFLOP/s" in sunward_text("machine", "show")
    text = sunward_text("machine", "probe", "--toml")
    (tmp_path / "here.toml").write_text(text)
    from_file = sunward_json("machine", "show", tmp_path / "here.toml")
    assert from_file["name"] == tomllib.loads(text)["name"]
    assert from_file["engines"] == sunward_json("machine")["engines"]


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = call(PROGRAM, "bound", DEMO, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_full_disk_is_a_fault():
    with Path("/dev/full").open("w") as full:
        done = call(PROGRAM, "--version", stdout=full)
    assert done.returncode == 3
    assert "standard output" in done.stderr


def test_a_missing_compiler_is_a_fault(tmp_path):
    environment = os.environ | {"SUNWARD_CXX": "no-such-compiler"}
    assert "SUNWARD_CXX" in refusal(
        "optimize", DEMO, "-o", tmp_path / "out", status=3, env=environment
    )
    assert not entries(tmp_path)


def test_wrong_code_is_never_published(tmp_path, monkeypatch):
    model = tmp_path / "n.graph"
    model.write_text(RANGED_GRAPH.replace("2 * x[i]", "x[i] + 1"))
    (tmp_path / "cxx").write_text(FAULTY_COMPILER)
    (tmp_path / "cxx").chmod(0o755)
    monkeypatch.setenv("SUNWARD_CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("SUNWARD_HOME", str(tmp_path / "home"))
    assert "twice" in refusal("optimize", model, "--dim", "n=1", "-o", tmp_path / "out", status=1)
    assert entries(tmp_path) == {"n.graph", "cxx", "home"}
    with pytest.raises(sunward.VerificationError):
        sunward.optimize(model, dims={"n": 1})
