"""JAX's primitives and models, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sunward


def normal(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def assert_matches(function, *inputs):
    fast = sunward.optimize(function, *inputs, budget=0)
    assert "JAX" in fast.report["verified_against"]
    found, expected = fast(*inputs), function(*inputs)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5, strict=True)


def test_transformer_block():
    names = ("query", "key", "value", "out", "up", "down")
    weights = {name: normal(32, 32 + i)[:, :32] / 6 for i, name in enumerate(names)}

    @jax.jit
    def block(weights, tokens):
        x = jax.nn.standardize(tokens)
        query, key, value = ((x @ weights[name]).reshape(2, 11, 4, 8) for name in names[:3])
        mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        x = tokens + mixed.reshape(2, 11, 32) @ weights["out"]
        return {"hidden": x + jax.nn.gelu(jax.nn.standardize(x) @ weights["up"]) @ weights["down"]}

    assert_matches(block, weights, normal(2, 11, 32))


def test_cnn_with_weights_closed_over():
    first, second, third, head = (
        normal(3, 3, 3, 16),
        normal(3, 3, 1, 16),
        normal(4, 4, 16, 5) / 9,
        normal(5, 10),
    )
    layout = ("NHWC", "HWIO", "NHWC")

    def cnn(images):
        x = jax.nn.relu(
            lax.conv_general_dilated(images, first, (2, 2), "SAME", dimension_numbers=layout)
        )
        x = lax.conv_general_dilated(
            x, second, (1, 1), "SAME", None, (2, 2), layout, feature_group_count=16
        )
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        x = lax.conv_transpose(x, third, (2, 2), "SAME", dimension_numbers=layout)
        return jax.nn.log_softmax(x.mean((1, 2)) @ head)

    assert_matches(cnn, normal(2, 17, 14, 3))


def test_scans_and_branches():
    weight = normal(6, 6) / 3

    def model(xs):
        def step(state, x):
            state = lax.cond(x.sum() > 0, jnp.tanh, jnp.sin, state @ weight + x)
            return state, (state.sum(), state)

        start = lax.fori_loop(0, 3, lambda i, total: total + xs[i], jnp.zeros(6))
        return lax.scan(step, start, xs), lax.scan(step, start, xs, reverse=True)

    assert_matches(model, normal(7, 6))


def test_primitives():
    def model(x, ids):
        return (
            (
                x[ids],
                x[:, ids],
                jnp.take(x, ids, 0, fill_value=7),
                jnp.take_along_axis(x, ids[:, None] % 9, 1),
            ),
            (
                x.at[ids].add(1.0),
                x.at[ids[:2], 1:3].set(0.0),
                x.at[ids].max(x),
                lax.dynamic_slice(x, ids[:2], (2, 3)),
            ),
            (
                lax.dynamic_update_slice(x, x[:2, :2], ids[2:]),
                jnp.sort(x),
                jnp.argsort(-x, 0),
                lax.top_k(x, 2),
            ),
            (
                x[::-1, 1::3],
                lax.pad(x, 5.0, [(1, -1, 1), (0, 2, 0)]),
                jnp.split(x, 3, 1),
                jnp.tile(x, (2, 1)),
                jnp.tril(x),
            ),
            (
                x.cumsum(1),
                lax.cummax(x, 0, reverse=True),
                x.argmax(1),
                (x > 0).any(0),
                x.var(),
                jnp.einsum("ij,kj->ki", x, x),
            ),
            (
                ids // 2,
                ids % 3,
                ids >> 1,
                jnp.round(x * 4),
                lax.round(ids / 2),
                x**-2,
                jnp.clip(x, 0, 1),
                jax.nn.softplus(x),
            ),
        )

    assert_matches(model, normal(4, 9), jnp.array([2, 99, -1, -77]))


def test_a_bound_needs_only_shapes():
    found = sunward.bound(
        jnp.matmul, *(jax.ShapeDtypeStruct(s, jnp.float32) for s in [(3, 4), (5, 4, 2)])
    )
    assert found.to_dict()["contraction_flops"] == 240


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x: lax.map(lambda v: lax.digamma(v + 1), x), r"'digamma' at .*test_jax.py:\d+"),
        (lambda x: x if x.sum() > 0 else -x, r"test_jax.py:\d+ .* depends on a tensor's data"),
    ],
)
def test_what_is_refused_is_named_with_its_line(model, words):
    with pytest.raises(sunward.InputError, match=words):
        sunward.optimize(model, jnp.ones(3), budget=0)


def test_top_k_goes_by_the_signs_of_zeros_and_nans():
    def nearest(x):
        return lax.top_k(-x, 7)

    fast = sunward.optimize(nearest, normal(2, 8), budget=0)
    special = [np.nan, 0.0, -0.0, np.inf, -np.nan, -np.inf, 1.0, -1.0]
    x = jnp.asarray([special, special[::-1]], jnp.float32)
    for found, expected in zip(fast(x), nearest(x), strict=True):
        np.testing.assert_array_equal(found, expected)
