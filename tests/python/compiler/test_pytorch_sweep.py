"""PyTorch's own samples of its operators, and special values: each is right, or is refused."""

import copy
import platform
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

import sunward
from interpreted import NON_FINITE, Traced, all_pairs, difference, sampled, special_values
from sunward._arrays import to_torch, type_name

# Those that are random, undefined, complex, sparse, only for CUDA or sized by their data.
LEFT_OUT = re.compile(
    r".*(empty|rand|dropout|fft\.|jiterator|sparse|unique|nonzero|as_strided|fractional|rrelu).*|"
    r".*(normal|bernoulli|multinomial|cauchy|exponential|geometric|uniform|resize_|resize_as_)|"
    r"linalg\.(?!(vector_norm|norm|cross|vecdot|multi_dot|diagonal)$).*|"
    r"special\.(.*(bessel|polynomial|polygamma|airy).*)|polygamma.*|mvlgamma.*|"
    r"torch\.ops\..*|_.*[^_]|.*(svd|lowrank|cholesky|lu_|_solve|stft|histogram|ctc_loss).*|"
    r"lu|qr|geqrf|ormqr|item|equal|allclose|argwhere|masked_select|bincount|c(half|float|double)|"
    r"complex|polar|view_as_complex|gather_backward"
)
OPERATORS = {op.full_name: op for op in op_db if not LEFT_OUT.fullmatch(op.name)}
SAMPLES_EACH = {torch.float32: 8, torch.float16: 2, torch.int64: 2, torch.bool: 1}
# The sign of a zero from these depends on the element's place in PyTorch's vectors, or is a tie.
EITHER_ZERO = {"max", "min", "maximum", "minimum", "clamp_min", "clamp_max"}
EITHER_ZERO |= {"nn.functional.relu", "nn.functional.relu6"}
# How many operands take special values. PyTorch's own paths differ on whether padding and masked
# terms are multiplied, and on the order of a sum. A triplet's distances cancel.
ONLY_DATA_TROUBLED = {"conv1d": 1, "conv2d": 1, "conv3d": 1, "einsum": 0, "logspace": 0}
ONLY_DATA_TROUBLED |= {"scaled_dot_product_attention": 0, "multi_head_attention_forward": 0}
ONLY_DATA_TROUBLED |= {"triplet_margin_loss": 0, "triplet_margin_with_distance_loss": 0}
ELEMENTWISE_TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.uint8]


def bound(op, *args, **kwargs):
    """The call as a function of its tensors, and those."""
    leaves, structure = pytree.tree_flatten((args, kwargs))

    def function(*tensors):
        given = iter(tensors)
        own = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = structure.unflatten(own)
        return pytree.tree_leaves(op(*args, **kwargs))

    return function, [leaf.contiguous().clone() for leaf in leaves if torch.is_tensor(leaf)]


def own_samples(op):
    for dtype, count in SAMPLES_EACH.items():
        if op.supports_dtype(dtype, "cpu"):
            samples = list(op.sample_inputs("cpu", dtype))
            for sample in random.Random(0).sample(samples, min(count, len(samples))):
                yield bound(op, sample.input, *sample.args, **sample.kwargs)


def special_samples(op):
    for dtype in filter(lambda dtype: op.supports_dtype(dtype, "cpu"), ELEMENTWISE_TYPES):
        x = to_torch(special_values(type_name(dtype)))
        options = op.sample_kwargs("cpu", dtype, x)[0]
        if isinstance(op, UnaryUfuncInfo):
            yield bound(op, x, **options)
            continue
        left, right = (to_torch(side) for side in all_pairs(type_name(dtype)))
        yield bound(op, left, right, **options)
        if not dtype.is_floating_point:
            yield bound(op, left, right.masked_fill(right == 0, 5), **options)
        numbers = (0.3, 70000.0, -0.5) if dtype.is_floating_point else (3, -2)
        for other in (*numbers, torch.tensor(numbers[1])) if dtype != torch.float32 else (0.5,):
            yield bound(op, x, other, **options)
        if dtype == torch.float16:
            yield bound(op, torch.tensor(70000.0), x, **options)


def in_pytorch(function, tensors):
    try:
        return function(*(tensor.clone() for tensor in tensors))
    except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
        return error


def is_usable(call):
    function, tensors = call
    results = in_pytorch(
        function, [x if x.is_floating_point() else x.clamp(min=1) for x in tensors]
    )
    if isinstance(results, Exception):
        results = in_pytorch(function, tensors)
    return (
        not isinstance(results, Exception)
        and all(torch.is_tensor(x) and not x.is_complex() for x in (*tensors, *results))
        and 0 < sum(x.numel() + 1 for x in tensors) < 5000
    )


def troubled(tensors, count, generator):
    """The same tensors, with each kind of trouble in turn in one of the first `count`."""
    candidates = [
        place for place, x in enumerate(tensors[:count]) if x.numel() and x.dtype != torch.bool
    ]
    for real, whole in zip([*NON_FINITE, 3e4, 1e30], [-1, 0, 100, -100, 1], strict=True):
        if candidates:
            changed = [x.clone() for x in tensors]
            x = changed[generator.choice(candidates)]
            value = torch.tensor(real if x.is_floating_point() else whole).to(x.dtype)
            x.view(-1)[generator.randrange(x.numel())] = value
            yield changed


def faults_of(op, traced, number, function, tensors):
    want = in_pytorch(function, tensors)
    try:
        got = traced.run(number, tensors)
    except sunward.InputError as error:
        return [] if isinstance(want, Exception) else [f"refused: {error}"]
    if isinstance(want, Exception):
        return [f"no error, but PyTorch says: {str(want)[:100]}"]
    exact = in_pytorch(function, [x.double() if x.is_floating_point() else x for x in tensors])
    exact = [None] * len(want) if isinstance(exact, Exception) else exact
    alone = is_elementwise(op)
    how = {"alone": alone, "signed_zeros": alone and op.name not in EITHER_ZERO}
    found = (
        difference(*outputs, **how, inputs=tensors)
        for outputs in zip(got, want, exact, strict=True)
    )
    return list(filter(None, found))


def is_elementwise(op):
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def calls_of(op):
    torch.manual_seed(0)
    if op.name == "topk":  # PyTorch leaves the order of ties open.
        op = copy.copy(op)
        op.op = lambda *args, **kwargs: torch.topk(*args, **kwargs).values
    return list(filter(is_usable, special_samples(op) if is_elementwise(op) else own_samples(op)))


def sweep(op, calls, traced):
    """The faults, and the messages of the samples that are refused."""
    faults, refusals, generator = [], [], random.Random(0)
    for number, (function, tensors) in enumerate(calls):
        found = faults_of(op, traced, number, function, tensors)
        if found and found[0].startswith("refused"):
            refusals += found
            continue
        changeable = ONLY_DATA_TROUBLED.get(op.name.removeprefix("nn.functional."), len(tensors))
        for changed in troubled(
            tensors, 0 if found or is_elementwise(op) else changeable, generator
        ):
            found += [f"(troubled) {f}" for f in faults_of(op, traced, number, function, changed)]
        forms = [f"{type_name(x.dtype)}{list(x.shape)}" for x in tensors]
        faults += [f"sample {number} of {' '.join(forms)}: {fault}" for fault in found]
    return faults, refusals


# Each once had a fault, and none may be refused.
ALWAYS = ["mul", "sign", "hypot", "log2", "special.log_ndtr", "any", "std", "index_add"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", dict.fromkeys(ALWAYS + sampled(OPERATORS, 4)))
def test_operator(name, seeded_inference):
    op = OPERATORS[name]
    if not (calls := calls_of(op)):
        pytest.skip("it has no sample from real tensors to real tensors")
    try:
        traced = Traced(calls)
    except Exception as error:  # Export has errors of many kinds.
        if name in ALWAYS:
            raise
        pytest.skip(f"it cannot be traced: {str(error)[:100]}")
    faults, refusals = sweep(op, calls, traced)
    assert not faults, "\n".join(faults)
    assert not (refusals and name in ALWAYS), refusals[0]
    if len(refusals) == len(calls):
        pytest.skip(refusals[0])


# Formulas whose options, or whose tails, the samples above do not reach.
FORMULAS = {
    "leaky_relu": lambda x, y: F.leaky_relu(x, 0.3),
    "hardswish": lambda x, y: F.hardswish(x),
    "softplus": lambda x, y: F.softplus(x, -0.3, 50),
    "logsigmoid": lambda x, y: F.logsigmoid(x),
    "celu": lambda x, y: F.celu(x, -0.7),
    "softshrink": lambda x, y: F.softshrink(x, 0.3),
    "hardshrink": lambda x, y: F.hardshrink(x, 0.3),
    "threshold": lambda x, y: F.threshold(x, 0.3, -1.1),
    "hardtanh": lambda x, y: F.hardtanh(x, -0.3, 0.3),
    "logit": lambda x, y: torch.logit(x, 0.01),
    "clamp": lambda x, y: x.clamp(y, y.flip(0)),
    "clamp to NaN": lambda x, y: x.clamp(max=torch.nan),
    "alpha": lambda x, y: torch.sub(x, y, alpha=0.25),
    "number on the left": lambda x, y: 70000.0 / x,
    "power of a number": lambda x, y: 0.3**x,
    "where": lambda x, y: torch.where(x > 0.3, y, 0.3),
    "lerp": lambda x, y: torch.lerp(x, y, 0.25),
    "addcmul": lambda x, y: torch.addcmul(x, x, y.clamp(-3, 3), value=0.25),
    "max_pool": lambda x, y: F.max_pool1d(x.t(), 3, 2, 1, return_indices=True)[1],
    "avg_pool": lambda x, y: F.avg_pool2d(y[None].abs(), 2, divisor_override=70000),
    "norm": lambda x, y: torch.stack([x, y]).norm(dim=0),
    "std": lambda x, y: torch.stack([x, y / 4]).div(4).std(0),
    "logsumexp": lambda x, y: torch.stack([x, y.abs() + 1]).logsumexp(0),
    "sort": lambda x, y: (
        x.t().sort(stable=True, dim=0, descending=True)[1] + x.argsort(stable=True)
    ),
}


@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "bfloat16"], 1))
def test_formulas_on_special_values(dtype):
    inputs = [to_torch(side) for side in all_pairs(dtype)]
    traced = Traced(
        [
            (lambda *x, f=formula: [f(*x)], [x.clone() for x in inputs])
            for formula in FORMULAS.values()
        ]
    )
    faults = []
    for number, (name, formula) in enumerate(FORMULAS.items()):
        want, exact = formula(*inputs), formula(*(x.double() for x in inputs))
        shown = inputs if want.shape == inputs[0].shape else ()
        if fault := difference(
            traced.run(number, inputs)[0], want, exact, alone=True, inputs=shown
        ):
            faults.append(f"{name}: {fault}")
    assert not faults, "\n".join(faults)


def test_logarithms_are_exact_at_whole_powers():
    def digits(x, y):
        return [x.log2(), y.log10()]

    powers = [torch.arange(-100.0, 128), torch.arange(-30.0, 39)]
    inputs = [(base ** n.double()).float() for base, n in zip((2, 10), powers, strict=True)]
    for found, want in zip(
        sunward.optimize(digits, *inputs, budget=0)(*inputs), powers, strict=True
    ):
        assert found.tolist() == want.tolist()


def test_casts_to_integers():
    """Those of a value that the integer cannot hold are undefined, and compared on x86 alone."""
    x = to_torch(special_values("float32"))
    x = x if platform.machine() == "x86_64" else x[(x >= 0) & (x < 128)]
    types = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    fast = sunward.optimize(lambda x: [x.to(dtype) for dtype in types], x, budget=0)
    for found, dtype in zip(fast(x), types, strict=True):
        assert found.tolist() == x.to(dtype).tolist(), dtype


def test_a_scalar_beside_short_floats_in_compiled_code():
    def scaled(x, s):
        return x * s, x / s, x * 70000.0, x + s, s * x

    x, s = torch.full((8,), 0.01, dtype=torch.float16), torch.tensor(65536.0)
    fast = sunward.optimize(scaled, x, torch.tensor(2.0), budget=0)
    torch.testing.assert_close(fast(x, s), scaled(x, s), rtol=0, atol=0)
