"""Decides whether a program's results are right, element by element, from PyTorch alone.

The references are PyTorch's own run, a run in fp64, and runs in which each operation that rounds is
disturbed by about its rounding error. Their spread is what the program's conditioning allows:

- A float lies within the references' interval, widened on each side by its own width and by two
  units in the last place. So an element that no rounding reaches, such as an exact zero, is exact.
- An integer or a truth value lies within the interval. A comparison, a floor or an argmax may thus
  go either way only where a disturbed run shows that rounding can turn it.
- NaN and each infinity are required where all references have them, and forbidden where none has.
  Where they disagree, as when fp32 overflows and fp64 does not, the element is left open.
"""

import re

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from random_programs.calls import observe, state_of

# More runs can only widen an interval, so they are made only while some element is outside its own.
RUNS = (0, 2, 8, 32, 128)
# In units of the type's epsilon. Sums in fp32 take another order, and functions are approximated;
# a shorter float is computed in fp32 and rounded once.
DISTURBANCE = {torch.float64: 12, torch.float32: 12, torch.float16: 1, torch.bfloat16: 1}

ROUNDS_ONCE = {"add", "sub", "rsub", "mul", "div", "reciprocal", "sqrt"}
# The error of these goes by their operands, which may cancel, so those are disturbed too.
ROUNDS_OFTEN = re.compile(
    "sum|mean|var|std|cumsum|logsumexp|linalg_vector_norm|scatter_add|.*mm|.*mv|dot|convolution"
    "|.*_norm|.*softmax|.*avg_pool.d|upsample_.*(linear|cubic).d|pow|rsqrt|exp|expm1|log|log1p|sin"
    "|tanh|sigmoid|erfc?|gelu|silu|softplus|elu|mish|hardswish|leaky_relu|log_sigmoid_forward"
)


class Disturbed(TorchDispatchMode):
    def __init__(self, seed):
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        # Noise parts values that are equal, and never joins any as rounding does.
        self._makes_ties = seed % 4 == 0

    def _disturbed(self, x):
        if not x.is_floating_point():
            return x
        size = DISTURBANCE[x.dtype] * torch.finfo(x.dtype).eps
        factors = torch.empty(x.shape, dtype=torch.float64)
        factors.uniform_(1 - size, 1 + size, generator=self._generator)
        moved = (x * factors).to(x.dtype)
        if self._makes_ties:  # As far, but to a coarser grid.
            fraction, exponent = torch.frexp(x.double())
            step, shift = size, (factors.flatten()[:1].sum() - 1) / 2
            tied = torch.ldexp(((fraction + shift) / step).round() * step - shift, exponent)
            moved = torch.where(x == 0, x, tied.to(x.dtype))
        return torch.where(moved.isfinite(), moved, x)

    def _operand(self, x):
        """A short float is widened, or its disturbance would be rounded away."""
        is_short = x.is_floating_point() and x.element_size() < 4
        return self._disturbed(x.float() if is_short else x)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__.removesuffix("_")
        rounds_often = ROUNDS_OFTEN.fullmatch(name)
        results = operator(*args, **(kwargs or {}))
        if rounds_often and not operator._schema.is_mutable:
            others = operator(*tree_map_only(torch.Tensor, self._operand, args), **(kwargs or {}))
            for result, other in zip(tree_leaves(results), tree_leaves(others), strict=True):
                if torch.is_tensor(result) and result.shape == other.shape:
                    result.copy_(other)
        if rounds_often or name in ROUNDS_ONCE:
            for result in tree_leaves(results):
                if torch.is_tensor(result):
                    result.copy_(self._disturbed(result))
        if name == "gelu":  # PyTorch takes x * (1 + erf) / 2, whose error goes by x in the tail.
            x = args[0].float().nan_to_num(0, 0, 0)
            results += (self._disturbed(x) - x) / 4
        if name == "_log_softmax":  # It takes the logarithm of a rounded sum, which may be 1.
            results += (self._disturbed(torch.ones(results.shape)) - 1) / 4
        return results


def _widened(x):
    return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def _attention_row_by_row(query, key, value, is_causal=False, **options):
    """PyTorch's kernels multiply some later keys by zero, and so spread a NaN by their blocks."""
    if not is_causal or query.shape[-2] == 0:
        return scaled_dot_product_attention(query, key, value, **options)
    rows = [
        scaled_dot_product_attention(row, key[..., : i + 1, :], value[..., : i + 1, :])
        for i, row in enumerate(query.split(1, -2))
    ]
    return torch.cat(rows, -2)


def _layer_norm_by_formula(x, shape, weight=None, bias=None, eps=1e-5):
    """If the variance overflows, PyTorch's kernel gives NaN or zero, by the order of its sum."""
    dims = list(range(-len(shape), 0))
    centred = x - x.mean(dims, keepdim=True)
    y = centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def _instance_norm_by_formula(x):
    """PyTorch's kernel leaves some rounding in the place of a flat channel's zeros."""
    return _layer_norm_by_formula(x, x.shape[2:])


def _run_in_fp64(program, calls):
    head, forward = program.source.split("def forward")
    forward = forward.replace("F.scaled_dot_product_attention", "attention")
    forward = forward.replace("F.layer_norm", "layer_norm")
    forward = forward.replace("F.instance_norm", "instance_norm")
    scope = {"attention": _attention_row_by_row, "layer_norm": _layer_norm_by_formula}
    scope["instance_norm"] = _instance_norm_by_formula
    exec(head + "def forward" + re.sub(r"torch\.b?float(16|32)", "torch.float64", forward), scope)
    model = scope["Model"]().double()
    for name, tensor in state_of(model).items():
        setattr(model, name, _widened(tensor))
    torch.set_default_dtype(torch.float64)
    try:
        return observe(program, model, model, calls, _widened)
    except RuntimeError:  # Some kernels for fp64 refuse an empty result, which fp32's give.
        return None
    finally:
        torch.set_default_dtype(torch.float32)


def _run_disturbed(program, calls, seed):
    model = program.Model()
    with sdpa_kernel(SDPBackend.MATH), Disturbed(seed):
        return observe(program, model, model, calls)


class Interval:
    """Of the references' values for each element of one tensor."""

    def __init__(self, own):
        self.own = own
        self.low = self.high = own.double()
        self.open = torch.zeros(own.shape, dtype=torch.bool)

    def _is_of_own_class(self, x):
        own = self.own.double()
        return (x.isfinite() & own.isfinite()) | (x == own) | (x.isnan() & own.isnan())

    def add(self, reference):
        x = reference.to(self.own.dtype).double()
        self.open |= ~self._is_of_own_class(x)
        self.low, self.high = torch.minimum(self.low, x), torch.maximum(self.high, x)

    def outside(self, got):
        x, margin = got.double(), 0
        if got.is_floating_point():
            info = torch.finfo(got.dtype)
            last_place = info.eps * self.own.double().abs().clamp(min=info.tiny)
            margin = self.high - self.low + 2 * last_place
        strays = (x < self.low - margin) | (x > self.high + margin)
        return (strays | ~self._is_of_own_class(x)) & ~self.open

    def complaint(self, got):
        outside = self.outside(got)
        at = tuple(outside.nonzero()[0].tolist())
        return (
            f"{int(outside.sum())} of {got.numel()} elements are wrong; {list(at)} is "
            f"{got[at].item():.9g}, where PyTorch has {self.own[at].item():.9g} and rounding "
            f"allows {self.low[at].item():.9g} to {self.high[at].item():.9g}"
        )


def faults(program, calls, got):
    """What is wrong with the tensors that `observe` gave for a compiled model."""
    model = program.Model()
    own = observe(program, model, model, calls)
    if got.keys() != own.keys():
        return ["the number of outputs differs"]
    for name, x in own.items():
        if (got[name].dtype, got[name].shape) != (x.dtype, x.shape):
            return [f"{name}: {got[name].dtype} {got[name].shape}, not {x.dtype} {x.shape}"]
    doubted = {name: Interval(x) for name, x in own.items() if not x.equal(got[name])}
    for run in range(RUNS[-1] + 1):
        if not doubted:
            break
        seen = _run_disturbed(program, calls, run) if run else _run_in_fp64(program, calls)
        for name, interval in doubted.items() if seen else ():
            interval.add(seen[name])
        if run in RUNS:
            doubted = {name: i for name, i in doubted.items() if i.outside(got[name]).any()}
    return [f"{name}: {interval.complaint(got[name])}" for name, interval in doubted.items()]
