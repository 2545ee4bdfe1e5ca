"""Unusable files and options get exit status 2 and one message, and leave nothing behind."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support import (
    DEMO,
    classifier_model,
    entries,
    make_model,
    refusal,
    save_model,
    save_with_external_data,
    sunward_json,
    tensor,
)

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)


def refusal_of_model(file, *flags):
    """Both commands that read a model refuse it alike."""
    before = entries(file.parent)
    message = refusal("optimize", file, "-o", file.parent / "out", *flags)
    assert refusal("bound", file, *flags) == message
    assert entries(file.parent) == before
    return message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (classifier_model().SerializeToString()[:700], "truncated"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html>Sign in</html>", "not an ONNX model"),
        (LFS_POINTER, "git lfs pull"),
    ],
    ids=["truncated", "empty", "html", "lfs"],
)
def test_files_that_are_no_model(data, words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    assert words in refusal_of_model(tmp_path / "m.onnx")


def test_missing_file(tmp_path):
    assert "No such file" in refusal_of_model(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("name", "words"),
    [("m.pt2", "no such file"), ("m.py:make", "no such file"), ("problem", "is a folder")],
)
def test_other_kinds_of_model(name, words, tmp_path):
    (tmp_path / "problem").mkdir()
    assert words in refusal_of_model(tmp_path / name)


def test_missing_external_data(tmp_path):
    file = save_with_external_data(classifier_model(), tmp_path / "m.onnx")
    assert sunward_json("bound", file)["contraction_flops"] > 0
    (tmp_path / "weights.bin").unlink()
    assert "weights.bin' is missing" in refusal_of_model(file)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder(way, tmp_path):
    model = onnx.load(
        save_with_external_data(classifier_model(), tmp_path / "m.onnx"), load_external_data=False
    )
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(tmp_path / "weights.bin")
    place = {"parent": "../weights.bin", "absolute": str(tmp_path / "weights.bin"), "link": "link"}
    for weight in model.graph.initializer:
        next(entry for entry in weight.external_data if entry.key == "location").value = place[way]
    assert "the model's folder" in refusal_of_model(save_model(model, inner / "m.onnx"))


def test_cycle(tmp_path):
    nodes = [helper.make_node("Add", ["x", "y"], ["z"]), helper.make_node("Relu", ["z"], ["y"])]
    model = make_model(nodes, [tensor("x", [4])], [tensor("y", [4])])
    assert "cycle" in refusal_of_model(save_model(model, tmp_path / "m.onnx"))


def test_unsupported_operators_are_listed_together(tmp_path):
    nodes = [helper.make_node("Frob", ["x"], ["z"]), helper.make_node("Twiddle", ["z"], ["y"])]
    model = make_model(nodes, [tensor("x", [4])], [tensor("y", [4])])
    message = refusal("optimize", save_model(model, tmp_path / "m.onnx"), "-o", tmp_path / "out")
    assert "Frob" in message
    assert "Twiddle" in message


def test_limit_on_size(tmp_path):
    shape = [1 << 30, 1 << 30]
    model = make_model(
        [helper.make_node("Relu", ["x"], ["y"])], [tensor("x", shape)], [tensor("y", shape)]
    )
    assert "elements" in refusal_of_model(save_model(model, tmp_path / "m.onnx"))


def test_limit_on_nesting(tmp_path):
    leaf = node = helper.make_node("Relu", ["x"], ["y"])
    for _ in range(28):
        deep, shallow = (helper.make_graph([n], "g", [], [tensor("y", [4])]) for n in (node, leaf))
        node = helper.make_node("If", ["c"], ["y"], then_branch=deep, else_branch=shallow)
    inputs = [tensor("x", [4]), tensor("c", [], TensorProto.BOOL)]
    model = make_model([node], inputs, [tensor("y", [4])])
    assert "limit" in refusal_of_model(save_model(model, tmp_path / "m.onnx"))


def test_unfixed_dimension(embedding_file, tmp_path):
    assert "--dim seq=" in refusal_of_model(embedding_file)
    assert "0 <= MIN" in refusal("optimize", embedding_file, "-o", tmp_path, "--dim", "seq=-1:9")


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("image", np.zeros((1, 3, 8, 8), np.float32), "[1, 3, 16, 16]"),
        ("image", np.zeros((1, 3, 16, 16)), "float64"),
        ("picture", np.zeros(1), "no input 'picture'"),
    ],
    ids=["shape", "type", "name"],
)
def test_wrong_input(name, array, words, classifier, tmp_path):
    np.save(tmp_path / "x.npy", array)
    flags = ["--input", f"{name}={tmp_path / 'x.npy'}"]
    assert words in refusal_of_model(classifier.model, *flags)
    assert words in refusal("run", classifier.folder, *flags)


def test_token_id_out_of_range(embedding, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([0, 1, 2, 3, 4, 50]))
    flags = ["--input", "ids=ids.npy", "-o"]
    assert "index" in refusal("run", embedding.folder, *flags, "y.npz", cwd=tmp_path)
    assert "index" in refusal("optimize", embedding.model, *flags, "out", cwd=tmp_path)
    assert entries(tmp_path) == {"ids.npy"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target cuda --arch hopper", "not a CUDA architecture"),
        ("--target cuda --arch sm_61", "too old"),
        ("--target opencl --tf32", "an option of cuda"),
        ("--target opencl --cpu avx2", "an option of cpu and rvv"),
        ("--arch sm_90", "an option of cuda"),
        ("--target tpu", "unknown"),
        ("--budget -1", "budget"),
        ("--budget nan", "budget"),
        ("--budget soon", "--budget"),
        ("--threads 0", "threads"),
        ("--cpu pentium", "x86-64-v3"),
        ("--prefix 9lives", "prefix"),
        ("--dim seq", "NAME=SIZE"),
        ("--dim seq=9:1", "MIN <= MAX"),
        ("--dim seq=1 --dim seq=2", "twice"),
        ("--dim seq=1", "no dimension 'seq'"),
        ("--input x.npy", "NAME=FILE.npy"),
        ("--input image=missing.npy", "missing.npy"),
        ("--fast", "--fast"),
    ],
)
def test_options_of_optimize(flags, words, tmp_path):
    assert words in refusal("optimize", DEMO, "-o", tmp_path / "out", *flags.split())
    assert not entries(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no command"),
        (["optimise"], "'optimise' is not a command"),
        (["optimize", DEMO], "--output"),
        (["bound"], "MODEL"),
        (["bound", DEMO, "--cache", "hot"], "cold or warm"),
        (["bound", DEMO, "--machine", "h900"], "no machine 'h900'"),
        (["machine", "melt"], "list, show or probe"),
        (["machine", "--json", "--toml"], "not both"),
        (["run", DEMO.parent], "not an artifact"),
    ],
)
def test_usage(arguments, words):
    assert words in refusal(*arguments)
