"""Every mode of PyTorch's interpolate and grid_sample, where rounding decides the pixel."""

import itertools
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import sunward
from interpreted import WHOLE, Traced, difference

SCALES = [0.1, 0.2, 1 / 3, 0.5, 0.7, 0.8, 1, 1.01, 1.1, 1.3, 1.5, 1.6, 2, 2.01, 2.3, 3, 7]
RANKS = {"nearest": (1, 2, 2, 3), "nearest-exact": (1, 2, 2, 3), "area": (2,)}
RANKS |= {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}


def assert_same(cases):
    """A case is a function with its options, and its inputs."""
    traced = Traced([(lambda *x, f=function: [f(*x)], inputs) for function, inputs in cases])
    faults = []
    for number, (function, inputs) in enumerate(cases):
        for trouble in (0, torch.nan, torch.inf):
            inputs[0][(0,) * (inputs[0].dim() - 1)][1] = trouble
            # Where a cubic tap is nearly zero, PyTorch's rounding can turn its sign.
            is_cubic = function.func is F.grid_sample and function.keywords["mode"] == "bicubic"
            exact = function(*(x.double() for x in inputs)) if is_cubic else None
            if fault := difference(traced.run(number, inputs)[0], function(*inputs), exact):
                faults.append(f"{inputs[0].dtype} {inputs[0].shape} {function.keywords}: {fault}")
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:12])


def random_resize(generator, mode):
    rank = generator.choice(RANKS[mode])
    shape = [*(generator.randint(2, 4) for _ in range(rank - 1)), generator.randint(10, 100)]
    if generator.random() < 0.5:
        options = {"size": [generator.choice([n, generator.randint(1, 3 * n)]) for n in shape]}
    else:
        scales = [generator.choice([s for s in SCALES if s * n >= 1]) for n in shape]
        options = {"scale_factor": scales, "recompute_scale_factor": generator.random() < 0.2}
    if "linear" in mode or "cubic" in mode:
        options["align_corners"] = generator.random() < 0.3
        options["antialias"] = rank == 2 and generator.random() < 0.4
    dtype = generator.choice([torch.float32, torch.float32, torch.float64])
    return partial(F.interpolate, mode=mode, **options), [torch.randn(1, 1, *shape, dtype=dtype)]


@pytest.mark.parametrize("mode", RANKS)
def test_interpolate(mode, seeded_inference):
    generator = random.Random(0)
    assert_same([random_resize(generator, mode) for _ in range(150 if WHOLE else 8)])


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_sizes_whose_ratio_rounds_across_a_pixel(mode, seeded_inference):
    sizes = [(26, 64), (14, 46), (2, 82), (2, 41), (2, 47), (4, 110), (6, 123), (2, 141), (14, 207)]
    assert_same(
        [
            (partial(F.interpolate, mode=mode, size=[*rows, to]), [torch.randn(1, 1, *rows, n)])
            for (n, to), rows in itertools.product(sizes, ([], [1]))
        ]
    )


@pytest.mark.parametrize("rank", [2, 3])
def test_grid_sample(rank, seeded_inference):
    ticks = torch.cat([torch.linspace(-1.5, 1.5, 121), torch.tensor([torch.nan, 3e4, -40.0])])
    grid = torch.stack([ticks, ticks.roll(7), ticks.flip(0)][:rank], -1).view(
        1, *[1] * (rank - 1), -1, rank
    )
    modes = ["nearest", "bilinear", "bicubic"][: 5 - rank]
    assert_same(
        [
            (
                partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners),
                [torch.randn(1, 2, *(3, 5, 10)[-rank:]), grid],
            )
            for mode, padding, corners in itertools.product(
                modes, ["zeros", "border", "reflection"], [False, True]
            )
        ]
    )


def test_compiled_code_takes_the_same_pixels(seeded_inference):
    def model(x):
        return F.interpolate(x, (64, 46)), F.interpolate(
            x, scale_factor=(1.01, 1.5), mode="bilinear"
        )

    fast = sunward.optimize(model, torch.zeros(1, 1, 26, 14), budget=0)
    torch.testing.assert_close(fast(x := torch.randn(1, 1, 26, 14)), model(x))
