"""ONNX's own node tests, on compiled code: each is right, or refused for a listed reason."""

import copy
import os
import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import sunward

SAMPLE_SIZE = 120

# Patterns. An operator that is missing must be one of these, so that none is lost unnoticed.
MISSING_OPERATORS = [
    r"ai\.onnx\..*",
    r"Loop|Scan|RNN|GRU|LSTM|LinearAttention|CausalConvWithState",
    r"NonZero|NonMaxSuppression|Unique|Compress",
    r"Bernoulli|Random.*|Multinomial",
    r"DFT|STFT|.*Window|MelWeightMatrix",
    r"NegativeLogLikelihoodLoss|SoftmaxCrossEntropyLoss",
    r"AffineGrid|Col2Im|DeformConv|MaxUnpool|RoiAlign|ImageDecoder",
    r"BitCast|Pack|Unpack|DequantizePacked",
    r"Det|GroupedMatMul|LogCumSumExp|TfIdfVectorizer",
    r"Optional.*|SequenceErase|SequenceMap",
]
OTHER_REFUSALS = [
    r"the element type (FLOAT[468]\w+|U?INT[24]|STRING|COMPLEX\d+) is not supported",
    r"the (input|output) '.*' is not a tensor",
    r"dropout in training mode",
    r"the attribute 'reduction' is 'mean'",
]

# Cases whose stored answer is itself in doubt.
DISPUTED = {
    r"test_attention_4d_causal_fp16(_expanded)?": (
        "the answer was rounded to fp16 after every step, and the tolerance is about one fp16 step"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the answer counts a window's overhang as padding, which ONNX Runtime does not"
    ),
    r"test_dynamicquantizelinear(_expanded)?": "one input is a tie in f32 but not in f64",
    r"test_logsoftmax_small_log_probability_float64.*": (
        "the answer needs log(1 + 8e-18) to be other than 0, beyond ONNX's own formula"
    ),
}


def as_arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def has_only_numpy_tensors(case):
    inputs, outputs = case.data_sets[0]
    return all(
        isinstance(v, np.ndarray | np.generic) and v.dtype.kind in "biuf" and v.dtype.isbuiltin == 1
        for v in as_arrays([*inputs, *outputs])
    )


def as_parameter(case):
    reasons = [why for pattern, why in DISPUTED.items() if re.fullmatch(pattern, case.name)]
    return pytest.param(case, id=case.name, marks=[pytest.mark.xfail(reason=r) for r in reasons])


def chosen_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = sorted(
            filter(has_only_numpy_tensors, collect_testcases(None)), key=lambda c: c.name
        )
    if os.environ.get("SUNWARD_TEST_FULL") != "1":
        cases = random.Random(0).sample(cases, SAMPLE_SIZE)
    return [as_parameter(case) for case in cases]


def optimize(model, feed, path):
    """Moves inputs that decide shapes from `feed` into the model, where an exporter puts them."""
    while True:
        onnx.save(model, path)
        try:
            return sunward.optimize(path, budget=0)
        except sunward.InputError as error:
            needed = re.search(r"the value of '(.*?)' must be known at import", str(error))
            if not needed or not feed:
                raise
        name = needed[1] if needed[1] in feed else list(feed)[-1]
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))


def is_listed(refusal):
    if "operators that are not supported" not in refusal:
        return any(re.search(pattern, refusal) for pattern in OTHER_REFUSALS)
    names = re.findall(r"'([^']*)' \(\d+ nodes?\)", refusal)
    return bool(names) and all(re.fullmatch("|".join(MISSING_OPERATORS), name) for name in names)


@pytest.mark.parametrize("case", chosen_cases())
def test_node(case, tmp_path):
    inputs, expected = (as_arrays(values) for values in case.data_sets[0])
    model = copy.deepcopy(case.model)
    feed = {info.name: np.asarray(x) for info, x in zip(model.graph.input, inputs, strict=True)}
    try:
        fast = optimize(model, feed, str(tmp_path / "model.onnx"))
    except sunward.InputError as error:
        assert is_listed(str(error)), error
        return

    results = fast(*feed.values())
    for found, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(found, wanted)
