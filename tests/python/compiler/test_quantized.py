"""Quantised ONNX models against ONNX Runtime, which runs each operator as it is written."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import sunward


def save(path, nodes, x, weights):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def reference(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def matmul_n_bits(path, x, columns, zero_points=None, **attributes):
    random = np.random.default_rng(0)
    depth, bits, block = x.shape[-1], attributes["bits"], attributes["block_size"]
    blocks = -(-depth // block)
    weights = {
        "b": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": random.standard_normal((columns, blocks)).astype(x.dtype),
        "bias": random.standard_normal(columns).astype(x.dtype),
    }
    if zero_points == "packed":
        weights["zero"] = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    elif zero_points == "floats":
        weights["zero"] = random.uniform(5, 10, (columns, blocks)).astype(x.dtype)
    inputs = ["x", "b", "scales", "zero" if zero_points else "", "", "bias"]
    node = helper.make_node(
        "MatMulNBits", inputs, ["y"], domain="com.microsoft", K=depth, N=columns, **attributes
    )
    return save(path, [node], x, weights)


@pytest.mark.parametrize(
    ("shape", "bits", "block", "zero_points", "accuracy", "dtype"),
    [
        ((1, 96), 4, 32, None, 0, np.float32),
        ((2, 9, 80), 4, 32, "packed", 1, np.float32),
        ((3, 48), 4, 16, "floats", 0, np.float32),
        ((3, 64), 4, 32, None, 0, np.float16),
        ((2, 64), 2, 16, None, 0, np.float32),
        ((7, 96), 4, 32, "packed", 4, np.float32),
        ((1, 128), 8, 64, "packed", 4, np.float32),
    ],
)
def test_matmul_n_bits(shape, bits, block, zero_points, accuracy, dtype, tmp_path):
    x = np.random.default_rng(1).standard_normal(shape).astype(dtype)
    x[..., :block] = 0
    path = matmul_n_bits(
        tmp_path / "m.onnx",
        x,
        37,
        zero_points,
        bits=bits,
        block_size=block,
        accuracy_level=accuracy,
    )
    expected = reference(path, x)
    share = 2e-3 if dtype == np.float16 else 1e-5
    found = sunward.optimize(path, budget=0)(x)
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def test_a_bad_matmul_n_bits_is_refused_by_its_cause(tmp_path):
    x = np.ones((1, 64), np.float32)
    with pytest.raises(sunward.InputError, match=r"block_size.*power of two"):
        sunward.optimize(matmul_n_bits(tmp_path / "a.onnx", x, 8, bits=4, block_size=24), budget=0)
    model = onnx.load(matmul_n_bits(tmp_path / "b.onnx", x, 8, bits=4, block_size=32))
    next(each for each in model.graph.node[0].attribute if each.name == "N").i = 9
    onnx.save(model, tmp_path / "b.onnx")
    with pytest.raises(sunward.InputError, match="9 rows of packed uint4 expect 288 elements"):
        sunward.optimize(tmp_path / "b.onnx", budget=0)


def small_network(path, x):
    random = np.random.default_rng(2)
    shapes = {"w1": (24, 16, 3, 3), "b1": (24,), "w2": (24, 24, 1, 1), "w3": (600, 10)}
    weights = {
        name: random.standard_normal(shape, np.float32) / 9 for name, shape in shapes.items()
    }
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w2"], ["c"]),
        helper.make_node("Add", ["b", "c"], ["d"]),
        helper.make_node("Flatten", ["d"], ["e"]),
        helper.make_node("MatMul", ["e", "w3"], ["y"]),
    ]
    return save(path, nodes, x, weights)


class Images(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = [{"x": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("form", ["QInt8", "QUInt8", "dynamic"])
def test_a_quantised_network_stays_narrow_and_as_accurate(form, tmp_path):
    x = np.random.default_rng(3).standard_normal((4, 16, 9, 9), np.float32)
    original, path = small_network(tmp_path / "f.onnx", x), tmp_path / "q.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(original, path, weight_type=quantization.QuantType.QUInt8)
    else:
        kind = quantization.QuantType[form]
        quantization.quantize_static(
            original, path, Images(x), per_channel=True, activation_type=kind
        )
    fast = sunward.optimize(path, budget=1 if form == "QInt8" else 0, knowledge="none")
    exact, theirs = reference(original, x), reference(path, x)
    # A sum that lies at a tie may round either way, but few do.
    assert np.linalg.norm(fast(x) - theirs) < 0.3 * np.linalg.norm(theirs - exact)
    assert (
        fast.report["bound_seconds"] < sunward.optimize(original, budget=0).report["bound_seconds"]
    )
    fast.save(tmp_path / "model")
    assert (
        tmp_path / "model" / "weights.safetensors"
    ).stat().st_size < 0.8 * original.stat().st_size
