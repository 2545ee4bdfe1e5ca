"""The com.microsoft operators against ONNX Runtime: alone, and as its own tools write them."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sunward
from interpreted import difference, interpret_file
from support import assert_close, classifier_model, reference, save_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
random = np.random.default_rng(0)


def real(*shape):
    return random.standard_normal(shape).astype(np.float32)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def levels(*shape, dtype=np.uint8, scales=()):
    """Values, their scale and their zero point."""
    values = random.integers(0, 256, shape).astype(dtype)
    scale = np.asarray(random.uniform(0.01, 0.03, scales), np.float32)
    return values, scale, np.full(scales, 120 if dtype == np.uint8 else 3, dtype)


class Weight(np.ndarray):
    """An input that is part of the model."""


def case(op, *inputs, outputs=1, **attributes):
    return pytest.param(op, inputs, outputs, attributes, id=op)


def one_node(op, inputs, outputs, attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: np.asanyarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: x for name, x in given.items() if not isinstance(x, Weight)}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(np.asarray(x), n) for n, x in given.items() if n not in feed],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


X, ROW, MASK = real(2, 3, 32), real(32), ints([1, 1, 0], [0, 1, 1])
PROJECTED = X, real(32, 96) / 4, real(96)
QKV = real(2, 3, 64), real(2, 3, 32), real(2, 3, 32)
CACHE = real(2, 2, 4, 16), real(2, 2, 4, 16)
ANGLES = real(20, 8), real(20, 8)
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
A, B, IMAGE = levels(3, 32), levels(32, 96, dtype=np.int8, scales=(96,)), levels(1, 2, 5, 5)
OUT = np.float32(0.05), np.uint8(100)
EXPERTS = real(6, 32), real(6, 4)
SUM = ["y", "", "", "sum"]

CASES = [
    case("Gelu", X),
    case("BiasGelu", X, ROW),
    case("FastGelu", X, ROW),
    case("QuickGelu", X),
    case("FusedMatMul", real(3, 2, 4), real(2, 5, 4), transBatchA=1, transB=1, alpha=0.5),
    case("FusedMatMul", real(2, 4, 3), real(4, 5), transA=1),
    case("FusedGemm", X[0], X[1], real(3), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case(
        "FusedConv",
        real(1, 2, 5, 5),
        real(3, 2, 3, 3),
        real(3),
        real(1, 3, 3, 3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    case("SimplifiedLayerNormalization", X, ROW),
    case("SkipLayerNormalization", X, real(3, 32), ROW, real(32), real(32), outputs=SUM),
    case("SkipSimplifiedLayerNormalization", X, real(2, 3, 32), ROW, real(32), outputs=SUM),
    case(
        "EmbedLayerNormalization",
        MASK + 2,
        MASK,
        real(5, 32),
        real(4, 32),
        real(2, 32),
        ROW,
        real(32),
        MASK,
        outputs=3,
    ),
    case("Attention", *PROJECTED, MASK, None, real(1, 2, 3, 3), num_heads=2, scale=0.3),
    case("Attention", *PROJECTED, ints(3, 2, 1, 0), num_heads=2, qkv_hidden_sizes=[24, 24, 48]),
    case(
        "Attention",
        *PROJECTED,
        ints(7, 5),
        np.stack(CACHE),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case("MultiHeadAttention", X, real(2, 3, 32), real(2, 3, 16), real(80), MASK, num_heads=2),
    case("MultiHeadAttention", X, *CACHE, real(96), None, real(2, 1, 3, 4), num_heads=2),
    case(
        "MultiHeadAttention",
        X,
        *QKV[1:],
        None,
        None,
        None,
        *CACHE,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case("RotaryEmbedding", X, np.int64([4]), *ANGLES, interleaved=1),
    case("RotaryEmbedding", X, np.int64(MASK + 5), *ANGLES, num_heads=1, rotary_embedding_dim=16),
    case(
        "GroupQueryAttention",
        *QKV,
        None,
        None,
        ints(2, 2),
        np.int32(3),
        *ANGLES,
        do_rotary=1,
        local_window_size=2,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        real(2, 1, 128),
        None,
        None,
        *CACHE,
        ints(4, 2),
        np.int32(5),
        *ANGLES,
        do_rotary=1,
        rotary_interleaved=1,
        softcap=2.0,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        *(x[:1, :2] for x in QKV),
        *(x[:1] for x in CACHE),
        ints(5),
        np.int32(6),
        *ANGLES,
        np.int64([[9, 3]]),
        real(1, 4, 2, 6),
        real(4),
        do_rotary=1,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        *(x[:, :1] for x in QKV),
        *CACHE,
        ints(1, 2),
        np.array(3, np.int32).view(Weight),
        smooth_softmax=1,
        **GROUPED,
    ),
    case(
        "MoE",
        *EXPERTS,
        real(4, 8, 32),
        real(4, 8),
        real(4, 32, 8),
        real(4, 32),
        k=2,
        activation_type="gelu",
    ),
    case(
        "MoE",
        *EXPERTS,
        real(4, 16, 32),
        None,
        real(4, 32, 8),
        k=2,
        activation_type="swiglu",
        swiglu_fusion=1,
        swiglu_limit=3.0,
        activation_alpha=1.7,
        activation_beta=1.0,
        normalize_routing_weights=1,
    ),
    case("DynamicQuantizeMatMul", X, *B, real(96)),
    case("MatMulIntegerToFloat", A[0], B[0], A[1], B[1], A[2], B[2], real(96)),
    case("QGemm", *A, *B, ints(*range(96)), alpha=0.5),
    case("QGemm", *A, *levels(5, 32), None, np.float32(0.3), OUT[1], transB=1),
    case(
        "QAttention", A[0][None], B[0], real(96), A[1] / 8, B[1], ints(2), A[2], B[2], num_heads=2
    ),
    case("QLinearAdd", *A, *levels(32), *OUT),
    case("QLinearMul", *A, *levels(3, 1), *OUT),
    case("QLinearSigmoid", *A, np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", *A, *OUT, alpha=0.2),
    case("QLinearSoftmax", *A, np.float32(1 / 256), np.uint8(0), opset=13),
    case("QLinearConcat", *OUT, *A, *levels(2, 32), axis=0),
    case("QLinearWhere", X[0] > 0, *A, *levels(3, 32), *OUT),
    case("QLinearGlobalAveragePool", *IMAGE, *OUT, channels_last=0),
    case("QLinearAveragePool", *IMAGE, *OUT, kernel_shape=[3, 3], pads=[1] * 4),
    case(
        "GatherBlockQuantized", levels(7, 24)[0], ints([6, -1], [0, 2]), real(7, 3), block_size=16
    ),
    case(
        "GatherBlockQuantized",
        levels(7, 24)[0],
        ints(3, 1),
        real(7, 3),
        levels(7, 2)[0],
        block_size=16,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES)
def test_a_node(op, inputs, outputs, attributes, tmp_path):
    model, feed = one_node(op, inputs, outputs, attributes)
    file = save_model(model, tmp_path / "node.onnx")
    pairs = zip(interpret_file(file, feed.values()), reference(file, feed), strict=True)
    for bits, expected in pairs:
        if expected.dtype == np.uint8:  # A value near a tie may round either way.
            gaps = np.abs(bits.astype(int) - expected)
            assert gaps.max() <= 1 and gaps.mean() < 0.05
        else:
            assert difference(bits, expected) is None


def test_group_norm_which_only_a_gpu_has_there(tmp_path):
    x, skip, scale, shift = real(2, 3, 3, 8), real(2, 8), real(8), real(8)
    attributes = {"groups": 2, "activation": 1}
    model, feed = one_node("SkipGroupNorm", [x, scale, shift, skip], 1, attributes)
    groups = (x + skip[:, None, None]).reshape(2, 9, 2, 4)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    ) * scale + shift
    [bits] = interpret_file(save_model(model, tmp_path / "node.onnx"), feed.values())
    assert difference(bits, y / (1 + np.exp(-y))) is None


def compare_compiled(file, source, feed, expected_operators, tolerance=1e-4):
    """ONNX Runtime runs the source, since it cannot load every file that its optimiser writes."""
    assert expected_operators <= {node.op_type for node in onnx.load(file).graph.node}
    found, [expected] = sunward.optimize(file, feed, budget=0)(feed), reference(source, feed)
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.full
def test_a_bert_as_onnx_runtime_optimises_and_quantises_it(tmp_path):
    import onnxruntime
    import torch
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = BertConfig(vocab_size=50, num_hidden_layers=1, attn_implementation="eager", **sizes)

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = BertModel(config)

        def forward(self, ids, mask):
            return self.bert(ids, mask)[0]

    torch.manual_seed(0)
    feed = {"ids": random.integers(0, 50, (2, 6)), "mask": np.int64([[1] * 6, [1] * 4 + [0] * 2])}
    plain, fused, narrow = (tmp_path / f"{name}.onnx" for name in ("plain", "fused", "narrow"))
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(Encoder().eval(), inputs, plain, input_names=list(feed), dynamo=False)
    optimizer.optimize_model(str(plain), "bert", 2, 32).save_model_to_file(str(fused))
    compare_compiled(fused, plain, feed, {"SkipLayerNormalization", "Gelu"})
    quantization.quantize_dynamic(plain, narrow, op_types_to_quantize=["MatMul"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused)
    onnxruntime.InferenceSession(narrow, options)
    compare_compiled(fused, narrow, feed, {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}, 1e-2)


@pytest.mark.full
def test_a_classifier_as_onnx_runtime_quantises_it(tmp_path, image):
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        left = iter([{"image": image}])

        def get_next(self):
            return next(self.left, None)

    plain, narrow = (
        save_model(classifier_model(), tmp_path / "plain.onnx"),
        tmp_path / "narrow.onnx",
    )
    kinds = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    quantization.quantize_static(
        plain, narrow, Images(), quantization.QuantFormat.QOperator, **kinds
    )
    compare_compiled(narrow, narrow, {"image": image}, {"QLinearGlobalAveragePool"}, 1e-2)


@pytest.mark.full
@pytest.mark.parametrize(
    "place", [i for i, own in enumerate(CASES) if own.id in ("MoE", "GroupQueryAttention")]
)
def test_a_compiled_node(place, tmp_path):
    model, feed = one_node(*CASES[place].values)
    file = save_model(model, tmp_path / "node.onnx")
    found = sunward.optimize(file, feed, budget=0)(feed)
    assert_close(found[0] if isinstance(found, tuple) else found, reference(file, feed)[0])
