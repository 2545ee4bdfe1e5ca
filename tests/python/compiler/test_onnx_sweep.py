"""ONNX's operators against ONNX Runtime: their options, special values and default attributes."""

import itertools
import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sunward
from interpreted import WHOLE, all_pairs, difference, interpret_file, sampled, special_values
from onnx_nodes import numeric_cases

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
import onnxruntime

ROUNDS = 600 if WHOLE else 60


def one_node(op, inputs, constants=(), opset=21, outputs=1, **attributes):
    """`constants` follow the inputs. None leaves one out."""
    names = [f"x{i}" for i in range(len(inputs))]
    weights = {f"c{i}": value for i, value in enumerate(constants) if value is not None}
    operands = names + ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, operands, results, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(names, inputs, strict=True)
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def in_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {f"x{i}": x for i, x in enumerate(inputs)})


@pytest.fixture
def in_sunward(tmp_path):
    def run(model, inputs):
        (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return interpret_file(path, inputs)

    return run


@pytest.fixture
def compare(in_sunward):
    """Collects the differences, and fails at the end of the test. ONNX Runtime lacks some cases."""
    faults, compared = [], []

    def run(op, inputs, constants=(), *, alone=False, exact=None, **attributes):
        model = one_node(op, inputs, constants, **attributes)
        try:
            want = in_onnx_runtime(model, inputs)
        except Exception:  # Its errors have no common base.
            return
        compared.append(op)
        try:
            pairs = zip(in_sunward(model, inputs), want, strict=True)
            found = [difference(*pair, exact, alone=alone, inputs=inputs) for pair in pairs]
        except sunward.InputError as error:
            found = [str(error)]
        case = f"{op} of {[(x.dtype.name, x.shape) for x in inputs]} {constants} {attributes}"
        faults.extend(f"{case}: {fault}" for fault in found if fault)

    yield run
    assert compared
    assert not faults, f"{len(faults)} of {len(compared)}:\n" + "\n".join(faults[:40])


def normal(generator, *shape):
    return np.random.default_rng(generator.randrange(1000)).standard_normal(shape, np.float32)


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp Floor
HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid
Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = """Add BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
Max Mean Min Mod Mul PRelu Pow Sub Sum"""
TYPES = ["float32", "float16", "int32", "int64", "uint8"]
# ONNX Runtime's error is absolute in these, so their tails are judged by the true function.
TRUE_FUNCTIONS = {
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: 1.050700987 * np.where(x < 0, 1.673263242 * np.expm1(x), x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Exp": np.exp,
}


@pytest.mark.parametrize("dtype", TYPES)
def test_special_values(compare, dtype):
    x, (left, right) = special_values(dtype), all_pairs(dtype)
    for op in UNARY.split():
        with np.errstate(all="ignore"):
            exact = TRUE_FUNCTIONS[op](x.astype(float)) if op in TRUE_FUNCTIONS else None
        # ONNX Runtime's Shrink rounds integers to float32, and its Sign of NaN goes by the type.
        if not (op == "Shrink" and x.dtype.kind == "i") and (op, dtype) != ("Sign", "float16"):
            compare(op, [x], alone=True, exact=exact)
    for to in ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32"):
        compare("Cast", [x], alone=True, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))
    is_float = x.dtype.kind == "f"
    divisor = right if is_float else np.where(right == 0, 5, right)
    for op in BINARY.split():
        if op != "Pow" or is_float:
            compare(op, [left, divisor if op in ("Div", "Mod") else right], alone=True)
    compare("Mod", [left, divisor], alone=True, fmod=1)
    for exponent in (0.5, -0.5, 1.5, 2, 3, -1, -2, 0, 0.1) if is_float else ():
        compare("Pow", [x], [np.float32(exponent)], alone=True)
    compare("Clip", [x], [x.dtype.type(1)], alone=True)
    compare("BitShift", [left, right], alone=True, direction="LEFT")


def test_resize(compare):
    generator = random.Random(0)
    alignments = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    scales = [0.1, 0.2, 1 / 3, 0.5, 0.6, 0.7, 0.8, 1, 1.01, 1.1, 1.3, 1.5, 1.6, 2, 2.3, 3, 7]
    for _ in range(ROUNDS * 4):
        x = normal(generator, 1, 1, generator.randint(10, 14), generator.randint(10, 60))
        mode = generator.choice(["nearest", "nearest", "linear", "cubic"])
        factors = np.float32([1, 1, *generator.choices(scales, k=2)])
        sizes = np.array([1, 1, generator.randint(1, 14), generator.randint(1, 90)])
        constants = generator.choice([[None, factors], [None, None, sizes]])
        options = {
            "coordinate_transformation_mode": generator.choice(alignments.split()),
            "nearest_mode": generator.choice(
                ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
            ),
            "antialias": int(mode != "nearest" and generator.random() < 0.3),
            "exclude_outside": int(mode == "cubic" and generator.random() < 0.3),
        }
        if len(constants) == 3 and generator.random() < 0.2:
            constants[2], options["axes"] = sizes[2:], [2, 3]
            options["keep_aspect_ratio_policy"] = generator.choice(["not_larger", "not_smaller"])
        elif len(constants) == 3 and generator.random() < 0.2 and not (sizes == x.shape)[2:].any():
            constants[0] = np.float32([0, 0, 0.1, -0.2, 1, 1, 0.9, 1.1])
            options["coordinate_transformation_mode"] = "tf_crop_and_resize"
        compare("Resize", [x], constants, mode=mode, **options)
        if mode != "cubic" and generator.random() < 0.2:
            compare("Resize", [x], [factors], mode=mode, opset=10)


def test_grid_sample(compare):
    generator = random.Random(0)
    ticks = np.linspace(-1.5, 1.5, 37, dtype=np.float32)
    grid = np.stack(np.meshgrid(ticks, ticks[::3]), -1)[None]
    for mode, padding, corners, shape in itertools.product(
        ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1], [(4, 6), (2, 9)]
    ):
        x = normal(generator, 1, 2, *shape)
        compare("GridSample", [x, grid], mode=mode, padding_mode=padding, align_corners=corners)
        x[..., 0, 0] = np.nan
        compare("GridSample", [x, grid], mode=mode, padding_mode=padding, align_corners=corners)


def test_windows(compare):
    generator = random.Random(0)
    for _ in range(ROUNDS):
        x = normal(generator, 1, 2, generator.randint(7, 10), generator.randint(7, 10))
        kernel = generator.choices([1, 2, 3], k=2)
        options = {"kernel_shape": kernel, "strides": generator.choices([1, 2, 3], k=2)}
        if generator.random() < 0.3:
            options["auto_pad"] = generator.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        else:
            options["pads"] = [generator.randrange(size) for size in kernel * 2]
            options["dilations"] = generator.choices([1, 2], k=2)
        compare("Conv", [x, normal(generator, 4, 1, *kernel)], group=2, **options)
        # With auto_pad, ONNX Runtime departs from the specification in these two cases.
        if "pads" in options or min(kernel) >= max(options["strides"]):
            compare("ConvTranspose", [x, normal(generator, 2, 2, *kernel)], **options)
        options["ceil_mode"] = generator.randrange(2) if options.get("auto_pad") != "VALID" else 0
        compare("MaxPool", [x], outputs=2, storage_order=generator.randrange(2), **options)
        compare("LpPool", [x], p=generator.randint(1, 3), **options)
        counts_padding = generator.randrange(2) if options.get("dilations", [1, 1]) == [1, 1] else 0
        compare("AveragePool", [x], count_include_pad=counts_padding, **options)


def test_views(compare):
    generator = random.Random(0)
    places = [-(2**63), -9, -5, -2, -1, 0, 1, 3, 5, 9]
    for _ in range(ROUNDS):
        x = normal(generator, 4, 5)
        starts, ends = generator.choices(places, k=2), generator.choices(places, k=2)
        compare("Slice", [x], [starts, ends, [0, -1], generator.choices([-3, -1, 1, 2], k=2)])
        mode = generator.choice(["constant", "edge", "reflect", "wrap"])
        compare("Pad", [x], [generator.choices([-1, 0, 1, 2], k=4)], mode=mode)
        compare("Trilu", [x], [generator.randint(-6, 6)], upper=generator.randrange(2))


@pytest.mark.parametrize("trouble", [0, np.inf, -np.inf, 1e4, 1e30])
def test_reductions(compare, trouble):
    """ONNX leaves open what a NaN does to an extreme, and its runtime goes by the NaN's place."""
    kinds = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
    for dtype in ("float32", "float16"):
        x = np.round(normal(random.Random(0), 4, 6) * 2)
        x[0, 2], x[1] = trouble, trouble
        with np.errstate(over="ignore"):
            x = x.astype(dtype)
        for kind, axes in itertools.product(kinds.split(), ([0], [-1], [0, 1])):
            compare("Reduce" + kind, [x], [axes])
        for op, last in itertools.product(["ArgMax", "ArgMin"], [0, 1]):
            compare(op, [x], axis=1, select_last_index=last)
        for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
            compare(op, [x])
        compare("CumSum", [x], [1], reverse=1, exclusive=1)
        compare("TopK", [x], [[3]], outputs=2)
        compare("GlobalLpPool", [x[None]])
        compare("Mean", [x, x, x])


def test_errors_at_run_time(in_sunward):
    x, whole = np.ones((3, 2), np.float32), np.array([4, 5])
    for op, good, bad in [
        ("Div", [whole, whole], [whole, whole - 4]),
        ("Mod", [whole, whole], [whole, whole - 4]),
        ("Gather", [x, whole - 7], [x, whole - 8]),
        ("GatherND", [x, np.array([[2, -2]])], [x, np.array([[1, 2]])]),
        ("ReverseSequence", [x, whole - 4], [x, whole - 5]),
        ("NegativeLogLikelihoodLoss", [x.T, whole - 4], [x.T, whole - 2]),
    ]:
        model = one_node(op, good)
        assert difference(in_sunward(model, good)[0], in_onnx_runtime(model, good)[0]) is None
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            in_onnx_runtime(model, bad)
        with pytest.raises(sunward.InputError, match=r"divided by zero|outside the range"):
            in_sunward(model, bad)


def defaults_of(node, schema, rank):
    """The schema's, and those that only its text gives."""
    stated = {
        name: a.default_value for name, a in schema.attributes.items() if a.default_value.type
    }
    both_ways = any(a.s == b"bidirectional" for a in node.attribute)
    gates = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
    described = {
        "activations": gates.get(node.op_type, []) * (1 + both_ways),
        "dilations": [1] * (rank - 2),
        "strides": [1] * (rank - 2),
        "output_padding": [0] * (rank - 2),
        "pads": [0] * (2 * rank - 4) if "kernel_shape" in schema.attributes else [],
        "perm": list(reversed(range(rank))),
    }
    for name, value in described.items():
        if name in schema.attributes and name not in stated and value:
            stated[name] = helper.make_attribute(name, value)
    given = {attribute.name for attribute in node.attribute}
    return [value for name, value in stated.items() if name not in given]


def with_constant_inputs(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
        is_proto = isinstance(value, onnx.TensorProto)
        model.graph.initializer.append(
            value if is_proto else numpy_helper.from_array(np.asarray(value))
        )
        model.graph.initializer[-1].name = port.name
    return model


def image_rank(node, inputs):
    """Col2Im's image is its result, whose spatial sizes are its second input."""
    return 2 + inputs[1].dims[0] if node.op_type == "Col2Im" else len(inputs[0].dims)


def test_default_attributes_may_be_written_out(in_sunward):
    """At each version of each operator, on ONNX's own cases."""
    by_operator = {}
    for case in numeric_cases().values():
        nodes = case.model.graph.node
        if len(nodes) == 1 and not nodes[0].domain and case.model.graph.input:
            by_operator.setdefault(nodes[0].op_type, []).append(case)
    faults, compared = [], 0
    for schema in onnx.defs.get_all_schemas_with_history():
        opset = schema.since_version
        cases = by_operator.get(schema.name, []) if not schema.domain else []
        fitting = [c for c in cases if len(c.model.graph.node[0].input) <= schema.max_input]
        for case in sampled(fitting, 1):
            model = with_constant_inputs(case)
            model.opset_import[0].version = opset
            node = model.graph.node[0]
            defaults = defaults_of(node, schema, image_rank(node, model.graph.initializer))
            try:
                want = in_sunward(model, []) if defaults else None
            except sunward.InputError:
                continue
            node.attribute.extend(defaults)
            try:
                if defaults:
                    compared += 1
                    np.testing.assert_equal(in_sunward(model, []), want)
            except (sunward.InputError, AssertionError) as error:
                faults.append(f"{case.name} at opset {opset}: {str(error)[:150]}")
    assert compared > 100
    assert not faults, "\n".join(faults)
