"""JAX's functions on special values, against JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special, stats

import sunward
from interpreted import NON_FINITE, Traced, all_pairs, difference, sampled, special_values


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def cast_to(dtype):
    return lambda x: x.astype(dtype)


UNARY = (
    named(jnp, "abs sign negative square floor ceil trunc round isfinite isnan isinf nan_to_num")
    | named(jnp, "sqrt exp expm1 log log1p log10 tanh sin cos tan sinh cosh reciprocal")
    | named(jnp, "arcsin arccos arctan arcsinh arccosh arctanh")
    | named(jax.nn, "relu relu6 sigmoid softplus soft_sign silu log_sigmoid leaky_relu elu selu")
    | named(jax.nn, "hard_sigmoid hard_swish hard_tanh mish")
    | named(special, "erf erfc ndtr log_ndtr logit entr")
    | named(lax, "rsqrt")
    | {
        "away": lambda x: lax.round(x) if x.dtype.kind not in "iu" else x,
        "logcdf": stats.norm.logcdf,
    }
    | {f"power {n}": lambda x, n=n: x**n for n in (0, 3, 5, 0.5, -0.5, 1.5, -1.0)}
    | {f"to {name}": cast_to(name) for name in ("bool", "int8", "uint8", "int32", "float16")}
)
BINARY = (
    named(jnp, "add subtract multiply divide floor_divide remainder fmod power maximum minimum")
    | named(jnp, "fmax less_equal not_equal arctan2 hypot logaddexp heaviside")
    | named(jnp, "left_shift right_shift bitwise_xor")
    | named(lax, "div rem shift_right_logical shift_right_arithmetic")
    | named(special, "xlogy")
)
ROWS = (
    named(jnp, "sum prod max min mean var std argmax argmin any all cumsum cumprod sort argsort")
    | named(jnp, "nansum nanmax nanmean")
    | named(jax.nn, "softmax log_softmax logsumexp")
    | {"cummax": lax.cummax, "norm": jnp.linalg.norm}
    | {"top": lambda x, axis: lax.top_k(x, 3)[1]}
    | {"pool": lambda x, axis: lax.reduce_window(x, -np.inf, lax.max, (1, 2), (1, 2), "SAME")}
)


def faults_of(function, inputs, alone):
    try:
        want = function(*map(jnp.asarray, inputs))
    except (TypeError, ValueError):  # JAX does not define it on this type.
        return None
    traced = Traced([(lambda *arrays: [function(*arrays)], list(map(jnp.asarray, inputs)))])
    with jax.enable_x64():
        wide = [jnp.asarray(x, float if x.dtype.kind == "f" else x.dtype) for x in inputs]
        exact = function(*wide) if inputs[0].dtype.kind == "f" else None
    return difference(traced.run(0, inputs)[0], want, exact, alone=alone, inputs=inputs)


def without_subnormals(x):
    """XLA takes them for zero on a CPU."""
    return np.where(np.abs(x.astype(float)) < 1e-38, x * x.dtype.type(0), x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sampled(UNARY | BINARY, 5))
def test_special_values(name):
    for dtype in ("float32", "int32", "uint8"):
        inputs = [special_values(dtype)] if name in UNARY else all_pairs(dtype)
        inputs = list(map(without_subnormals, inputs))
        assert faults_of((UNARY | BINARY)[name], inputs, alone=True) is None, dtype


@pytest.mark.parametrize("name", sampled(ROWS, 2))
def test_special_values_in_rows(name):
    x = np.round(np.random.default_rng(0).standard_normal((7, 5), np.float32) * 2) + 0.5
    x[:3, 2], x[3:6] = NON_FINITE, np.array(NON_FINITE)[:, None]
    assert faults_of(lambda x: ROWS[name](x, axis=1), [x], alone=False) is None


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_resize(method):
    for length, to in sampled(
        [(26, 64), (14, 46), (2, 82), (2, 41), (14, 207), (30, 7), (6, 123)], 2
    ):
        x = np.random.default_rng(0).standard_normal(length, np.float32)
        resize = partial(jax.image.resize, shape=(to,), method=method)
        assert faults_of(resize, [x], alone=False) is None, (length, to)


def test_an_integer_divided_by_zero():
    for function in (lax.div, lax.rem):
        assert faults_of(function, all_pairs("int32"), alone=True) is None


@pytest.mark.parametrize("mode", ["clip", "fill", "drop"])
def test_positions_out_of_range(mode):
    inputs = [np.arange(5, dtype=np.float32), np.int32([-9, -1, 2, 5, 2**31 - 1])]
    assert faults_of(lambda x, i: x.at[i].get(mode=mode), inputs, alone=False) is None
    assert faults_of(lambda x, i: x.at[i].add(x, mode=mode), inputs, alone=False) is None


@pytest.mark.parametrize(
    "function",
    [lambda x: x.at[x % 2].apply(jnp.square), lambda x: lax.reduce_or(x, (0,))],
    ids=["a function in a scatter", "a bitwise reduction"],
)
def test_what_only_resembles_a_supported_primitive_is_refused(function):
    with pytest.raises(sunward.InputError, match="supported"):
        sunward.optimize(function, jnp.arange(4), budget=0)
