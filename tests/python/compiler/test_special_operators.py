"""Solvers, scaled products, special functions and bits against PyTorch, and JAX's random keys."""

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from jax import random
from torch import linalg

import sunward
from interpreted import Traced, difference, special_values
from sunward._arrays import as_pairs

pytestmark = pytest.mark.usefixtures("seeded_inference")


def compare(calls, *, alone=False):
    """Each call is a function, its inputs, and perhaps another function that gives its answers."""
    traced = Traced([(call[0], [x.clone() for x in call[1]]) for call in calls])
    for number, (function, inputs, *oracle) in enumerate(calls):
        expected = (oracle or [function])[0](*inputs)
        for place, pair in enumerate(zip(traced.run(number, inputs), expected, strict=True)):
            assert difference(*pair, alone=alone) is None, (number, place)
    return traced


@pytest.mark.full
def test_solvers():
    def solvers(a, b):
        return (
            *(linalg.inv(a), linalg.det(a), *linalg.slogdet(a), linalg.cholesky(a @ a.mT)),
            *(
                linalg.solve(a, b),
                linalg.solve(a, b[0, :, 0]),
                linalg.solve(a[0], b.mT, left=False),
            ),
            linalg.solve_triangular(a, b, upper=True),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        )

    a, b = torch.randn(2, 4, 4, dtype=torch.float64), torch.randn(2, 4, 3, dtype=torch.float64)
    singular = torch.tensor([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]])
    traced = compare([(solvers, [a, b]), (lambda x: [linalg.det(x) + 0], [singular])])
    with pytest.raises(sunward.InputError, match="singular"):
        traced.run(0, [a * 0, b])


def test_special_functions_and_bits():
    def functions(x):
        whole = torch.int32 if x.itemsize == 4 else torch.int64
        bits = x.nan_to_num(0, torch.inf, -torch.inf).view(whole)
        above = torch.nextafter(x, x.flip(0)).nan_to_num()
        return (
            x.lgamma(),
            x.digamma(),
            x.erfinv(),
            bits,
            (bits ^ 5).view(x.dtype),
            above.view(whole),
        )

    def searches(x):
        return torch.searchsorted(x[3:].sort()[0], x), torch.searchsorted(x[3:9], 0.3, right=True)

    inputs = [torch.from_numpy(special_values(dtype)) for dtype in ("f4", "f8")]
    compare([*((functions, [x]) for x in inputs), (searches, inputs[1:])], alone=True)


def test_scaled_products():
    def product(a, b, a_scale, b_scale, bias):
        return [torch._scaled_mm(a, b.T, a_scale, b_scale, bias, out_dtype=torch.bfloat16)]

    def spelled_out(a, b, a_scale, b_scale, bias):
        def real(x, scale):
            for dim, count in enumerate(scale.shape):
                scale = scale.repeat_interleave(x.shape[dim] // count, dim)
            return x.float() * scale

        return [(real(a, a_scale) @ real(b.T, b_scale) + bias).bfloat16()]

    a, b = (torch.randn(rows, 512).to(torch.float8_e4m3fn) for rows in (16, 128))
    bias = torch.randn(128).bfloat16()
    shapes = [((), ()), ((16, 1), (1, 128)), ((16, 4), (4, 1))]
    cases = [[a, b, *(torch.rand(shape[::-1]).t() for shape in pair), bias] for pair in shapes]
    compare([(product, cases[0]), *((product, inputs, spelled_out) for inputs in cases[1:])])


@pytest.mark.full
def test_products_with_tiled_scales():
    from torch.testing._internal.common_quantized import to_blocked

    def scaled(kind, scale_kind):
        def product(a, b, a_scale, b_scale):
            scales = a_scale.view(scale_kind), b_scale.view(scale_kind)
            return [
                torch._scaled_mm(a.view(kind), b.view(kind).T, *scales, out_dtype=torch.bfloat16)
            ]

        return product

    def fours(packed):
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).numpy()
        return torch.from_numpy(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32))

    def case(kind, scale_kind, real, scale_codes, blocks):
        operands = [torch.randint(0, 120, (rows, 128), dtype=torch.uint8) for rows in (256, 128)]
        scales = [
            torch.randint(*scale_codes, (len(x), blocks), dtype=torch.uint8) for x in operands
        ]
        a, b = (
            (
                real(x).unflatten(1, (blocks, -1)) * scale.view(scale_kind).float()[..., None]
            ).flatten(1)
            for x, scale in zip(operands, scales, strict=True)
        )
        inputs = [*operands, *map(to_blocked, scales)]
        return scaled(kind, scale_kind), inputs, lambda *_: [(a @ b.T).bfloat16()]

    eights = torch.float8_e4m3fn
    compare(
        [
            case(eights, torch.float8_e8m0fnu, lambda x: x.view(eights).float(), (122, 130), 4),
            case(torch.float4_e2m1fn_x2, eights, fours, (30, 70), 16),
        ]
    )
    with pytest.raises(sunward.InputError, match="only on its way"):
        Traced([(lambda x: [x.view(torch.float8_e8m0fnu).float()], [torch.ones(2).byte()])])


@pytest.mark.full
def test_jaxs_keys_give_the_same_bits():
    def draws(key, number):
        first, second = random.split(random.fold_in(key, number))
        many = jax.vmap(lambda own: random.bits(own, (2,), "uint8"))(random.split(second, (3,)))
        legacy = random.randint(random.PRNGKey(number), (5,), -3, 1000)
        return [first, many, legacy, random.uniform(first, (4, 3)), random.normal(second, (50,))]

    inputs = [random.key(42), np.int32(-7)]
    *exact, normal = zip(Traced([(draws, inputs)]).run(0, inputs), draws(*inputs), strict=True)
    for bits, expected in exact:
        assert bits.tobytes() == np.asarray(as_pairs(expected)).tobytes()
    assert difference(*normal) is None


@pytest.mark.full
def test_a_compiled_jax_function_takes_and_gives_keys():
    def noisy(key, x):
        key, own = random.split(key)
        return key, x * random.bernoulli(own, 0.7, x.shape) + random.uniform(own, x.shape)

    inputs = random.key(1), jax.numpy.ones((3, 40))
    (key, y), (same_key, same_y) = (
        sunward.optimize(noisy, *inputs, budget=0)(*inputs),
        noisy(*inputs),
    )
    assert key == same_key
    np.testing.assert_array_equal(y, same_y)
