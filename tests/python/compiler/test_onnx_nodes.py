"""ONNX's own node tests, on compiled code: each is right, or refused for a listed reason."""

import os
import random
import re

import numpy as np
import pytest
from onnx import helper

import sunward
from onnx_nodes import judge, numeric_cases

SAMPLE_SIZE = 40

# Patterns. An operator that is missing must be one of these, so that none is lost unnoticed.
MISSING_OPERATORS = [
    r"ai\.onnx\..*",
    r"DFT|STFT|MelWeightMatrix",
    r"AffineGrid|Col2Im|DeformConv|MaxUnpool|ImageDecoder",
    r"BitCast|Pack|Unpack|DequantizePacked",
    r"Det|LinearAttention|LogCumSumExp|TfIdfVectorizer",
    r"Optional.*|SequenceErase|SequenceMap",
]
OTHER_REFUSALS = [
    r"the element type (FLOAT6\w+|FLOAT8E8M0|COMPLEX\d+) is not supported|holds float(8_e8m0|6)",
    r"the attribute '(count_include_pad|reduction|activations|activation_alpha|clip|input_forget)'",
    r"before opset 9",
]


def chosen_names():
    names = list(numeric_cases())
    whole = os.environ.get("SUNWARD_TEST_FULL") == "1"
    return names if whole else random.Random(0).sample(names, SAMPLE_SIZE)


def is_listed(refusal):
    if "operators that are not supported" not in refusal:
        return any(re.search(pattern, refusal) for pattern in OTHER_REFUSALS)
    names = re.findall(r"'([^']*)' \(\d+ nodes?\)", refusal)
    return bool(names) and all(re.fullmatch("|".join(MISSING_OPERATORS), name) for name in names)


@pytest.mark.parametrize("name", chosen_names())
def test_node(name):
    verdict, reason = judge(name)
    if verdict == "disputed":
        pytest.xfail(reason)
    assert verdict == "right" or (verdict == "refused" and is_listed(reason)), reason


def test_the_backend_follows_an_input_that_decides_a_shape():
    x = np.arange(6, dtype=np.float32)
    node = helper.make_node("Reshape", ["x", "shape"], ["y"])
    assert sunward.onnx_backend.run_node(node, [x, np.array([6, 1])]).y.shape == (6, 1)
    prepared = sunward.onnx_backend.prepare(numeric_cases()["test_reshape_one_dim"].model)
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(prepared.run([data, np.array([24])])[0], data.ravel())
    with pytest.raises(sunward.InputError, match="size 0 of a shape does not fit"):
        prepared.run([data, np.array([23])])
    assert not sunward.onnx_backend.supports_device("CUDA")
