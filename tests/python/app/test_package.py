"""The Python package."""

import pickle
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import sunward
from support import (
    DEMO,
    assert_close,
    contents,
    entries,
    make_model,
    output_of,
    reference,
    save_model,
    sunward_json,
    tensor,
)

FORK_AFTER_LOAD = """
import os, sys, numpy as np, sunward
model = sunward.load(sys.argv[1], threads=2)
x = np.ones(model.inputs[0].shape, np.float32)
expected = model(x)
if os.fork() == 0:
    sys.exit(not np.array_equal(model(x), expected))
assert os.wait()[1] == 0
assert np.array_equal(model(x), expected)
model.save(sys.argv[2])
"""


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
}


@pytest.fixture(scope="module")
def classify(classifier):
    return sunward.load(classifier.folder)


@pytest.fixture(scope="module")
def embed(embedding):
    return sunward.load(str(embedding.folder))


def test_optimize_is_quiet_and_leaves_no_files(
    embedding_file, tokens, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    tokens["ids"] = tokens["ids"][:3]
    fast = sunward.optimize(embedding_file, tokens["ids"], scale=tokens["scale"], budget=0)
    assert capfd.readouterr() == ("", "")
    assert not entries(tmp_path)
    assert fast.report["verified"]
    assert fast.inputs == (("ids", "int64", (3,)), ("scale", "float32", (8,)))
    fast.save(tmp_path / "saved")
    for model in (fast, sunward.load(tmp_path / "saved")):
        for actual, expected in zip(model(tokens), reference(embedding_file, tokens), strict=True):
            assert_close(actual, expected)


def test_half_floats_booleans_scalars_and_empty_arrays(tmp_path):
    half, boolean = TensorProto.FLOAT16, TensorProto.BOOL
    nodes = [
        helper.make_node("Where", ["self", "x", "budget"], ["y"]),
        helper.make_node("Not", ["self"], ["flipped"]),
        helper.make_node("Neg", ["budget"], ["negated"]),
        helper.make_node("Neg", ["none"], ["still_none"]),
    ]
    inputs = [("self", ["n"], boolean), ("x", ["n"], half), ("budget", [], half), ("none", [0, 2])]
    outputs = [("y", ["n"], half), ("flipped", ["n"], boolean), ("negated", [], half)]
    outputs.append(("still_none", [0, 2]))
    model = make_model(nodes, [tensor(*i) for i in inputs], [tensor(*o) for o in outputs])
    file = save_model(model, tmp_path / "m.onnx")
    fast = sunward.optimize(file, {"budget": np.float16(1)}, dims={"n": 3}, budget=0)
    mask, x, none = np.array([True, False, True]), np.float16([1, 2, 3]), np.ones((0, 2), "f")
    results = fast(self=mask, x=x, budget=np.float16(0.5), none=none)
    expected = [np.float16([1, 0.5, 3]), ~mask, np.array(-0.5, np.float16), none]
    for pair in zip(results, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_inputs_in_order_or_by_name(embed, tokens):
    ids, scale = tokens.values()
    expected = embed(ids, scale)
    assert isinstance(expected, tuple)
    for results in [embed(scale=scale, ids=ids), embed(ids, scale=scale), embed(tokens)]:
        np.testing.assert_equal(results, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_answer(layout, classify, image):
    np.testing.assert_array_equal(classify(LAYOUTS[layout](image)), classify(image))


def test_dense_arrays_are_not_copied(demo):
    model = sunward.load(demo.folder)
    image = LAYOUTS["read-only"](np.ones((3, 224, 224), np.float32))
    tracemalloc.start()
    scores = model(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 10
    assert not scores.flags.owndata
    assert scores.flags.writeable


def test_outputs_outlive_later_calls_and_the_model(classifier, image):
    model = sunward.load(classifier.folder)
    first = model(image)
    expected = first.copy()
    for _ in range(10):
        model(-image)
    del model
    np.testing.assert_array_equal(first, expected)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda f, ids, scale: f(ids, scale.astype(np.float64)), "must be float32"),
        (lambda f, ids, scale: f(ids.astype(np.int32), scale), "must be int64"),
        (lambda f, ids, scale: f(ids[:5], scale), "shape"),
        (lambda f, ids, scale: f(ids), "takes 2"),
        (lambda f, ids, scale: f(ids, scale, scale), "takes 2"),
        (lambda f, ids, scale: f(scale=scale), "missing"),
        (lambda f, ids, scale: f(ids, ids=ids), "twice"),
        (lambda f, ids, scale: f(ids, gain=scale), "no input 'gain'"),
        (lambda f, ids, scale: f(ids, None), "NumPy array"),
        (lambda f, ids, scale: f(ids, [[1], [2, 3]]), "not an array"),
        (lambda f, ids, scale: f(ids, scale.astype(np.complex64)), "complex64"),
        (lambda f, ids, scale: f(ids + 1, scale), "index"),
        (lambda f, ids, scale: f(ids - 51, scale), "index"),
    ],
)
def test_wrong_inputs(misuse, words, embed, tokens):
    with pytest.raises(sunward.InputError, match=words):
        misuse(embed, **tokens)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": -1}, "budget"),
        ({"budget": "long"}, "budget"),
        ({"threads": 0}, "threads"),
        ({"threads": 1 << 40}, "threads"),
        ({"target": "tpu"}, "unknown"),
        ({"cpu": "pentium"}, "pentium"),
        ({"dims": [("n", 1)]}, "dims"),
        ({"dims": {"n": 1.5}}, "integer"),
        ({"budgit": 3}, "budgit"),
    ],
)
def test_wrong_options(options, words):
    with pytest.raises(sunward.InputError, match=words):
        sunward.optimize(DEMO, **options)


@pytest.mark.parametrize("model", [7, b"\x08\x08"])
def test_other_kinds_of_model(model):
    for function in (sunward.optimize, sunward.bound):
        with pytest.raises(sunward.InputError, match="is not supported; give"):
            function(model)


def test_errors_share_a_base_and_cross_processes():
    for kind in (sunward.InputError, sunward.VerificationError):
        assert issubclass(kind, sunward.Error)
        assert type(pickle.loads(pickle.dumps(kind("why")))) is kind


def test_bound_is_what_the_program_prints(embedding_file, tokens):
    printed = sunward_json("bound", embedding_file, "--dim", "seq=6", "--cache", "cold")
    assert sunward.bound(embedding_file, dims={"seq": 6}, cache="cold").to_dict() == printed
    assert sunward.bound(embedding_file, tokens["ids"], cache="cold").to_dict() == printed


def test_several_threads_at_once(classify, image):
    images = [image * (n + 1) for n in range(8)]
    expected = [classify(x) for x in images]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(classify, images * 50)), expected * 50)


def test_fork_after_load(demo, tmp_path):
    output_of(sys.executable, "-c", FORK_AFTER_LOAD, demo.folder, tmp_path / "saved")
    assert contents(tmp_path / "saved") == contents(demo.folder)


def test_save_outlives_the_folder(classifier, classifier_copy, embed, tmp_path):
    model = sunward.load(classifier_copy)
    model.save(classifier_copy)
    embed.save(classifier_copy)
    model.save(tmp_path / "after replacing")
    shutil.rmtree(classifier_copy)
    model.save(tmp_path / "after removing")
    assert contents(tmp_path / "after replacing") == contents(classifier.folder)
    assert contents(tmp_path / "after removing") == contents(classifier.folder)


def test_save_refuses_weights_that_were_written_over(classifier_copy, tmp_path):
    model = sunward.load(classifier_copy)
    weights = classifier_copy / "weights.safetensors"
    weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(sunward.Error, match="written over"):
        model.save(tmp_path / "saved")
    assert entries(tmp_path) == {"copy"}


def test_save_replaces_only_artifacts(classify, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(sunward.InputError, match="neither empty nor an artifact"):
        classify.save(tmp_path)
    assert entries(tmp_path) == {"thesis.tex"}
