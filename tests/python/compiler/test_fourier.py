"""Complex numbers and Fourier transforms, against NumPy, PyTorch and JAX."""

import numpy as np
import pytest
import torch
from onnx import helper

import sunward
from interpreted import Traced, difference, interpret_file
from support import make_model, save_model, tensor

# One stage, several, a prime radix, and Bluestein's algorithm.
LENGTHS = [1, 2, 7, 96, 97, 128, 178, 202, 400, 1155]


def transforms(n):
    """The attributes, the input's shape, and the same in NumPy."""
    return [
        ({}, (2, n, 2), np.fft.fft),
        ({"inverse": 1}, (2, n + 3, 2), np.fft.ifft),
        ({}, (2, n // 3 + 1, 1), np.fft.fft),
        ({"onesided": 1}, (2, n, 1), np.fft.rfft),
        ({"onesided": 1, "inverse": 1}, (2, n // 2 + 1, 2), np.fft.irfft),
    ]


@pytest.mark.parametrize("length", LENGTHS)
def test_any_length(length, tmp_path):
    for attributes, shape, transform in transforms(length):
        x = np.random.default_rng(length).standard_normal(shape, np.float32)
        node = helper.make_node("DFT", ["x", "n"], ["y"], **attributes)
        y = helper.make_empty_tensor_value_info("y")
        model = make_model([node], [tensor("x", shape)], [y], {"n": np.array(length)})
        [bits] = interpret_file(save_model(model, tmp_path / "dft.onnx"), [x])
        exact = transform(x.astype(float) @ np.array([1, 1j] if shape[2] == 2 else [1]), length)
        parts = [exact] if transform is np.fft.irfft else [exact.real, exact.imag]
        assert difference(bits, np.stack(parts, -1).astype(np.float32)) is None, attributes


def spectrogram(x):
    window = torch.hann_window(16)
    frames = torch.stft(x.flatten()[None], 16, 6, window=window, return_complex=True)
    return frames.abs(), torch.istft(frames * 2j, 16, 6, window=window)


COMPLEX = [
    lambda z, w, x: (z * w, z / w, z / x, x / z, z + x, 2 - z, z * (1 - 2j), z + 3j, -z.conj()),
    lambda z, w, x: (z.abs(), z.angle(), x.angle(), z.conj().imag, z.real, z == w, z.sgn()),
    lambda z, w, x: (z.exp(), z.log(), z.sqrt(), z.sin(), z.cos(), z**3, z**w, z**-1, z**1.5),
    lambda z, w, x: (z @ w.mH, torch.einsum("ij,kj->ki", z, w), z.sum(1), z.mean(), z.cumsum(0)),
    lambda z, w, x: (torch.cat([z, x]), z.where(x > 0, 1), z[[2, 0]], *z.split(4, 1), z.flip(0)),
    lambda z, w, x: (torch.polar(x.abs(), x), torch.complex(x, -x), x.cfloat(), z.cdouble()),
    lambda z, w, x: (torch.fft.fft2(z), torch.fft.ifft(z, 5, 0, "ortho"), torch.fft.fft(x)),
    lambda z, w, x: (torch.fft.rfftn(x), torch.fft.irfft2(z, (4, 9)), torch.fft.hfft(z)),
    lambda z, w, x: (torch.fft.ihfft(x), torch.fft.fftshift(z), x[0] * torch.fft.fftfreq(8)),
    lambda z, w, x: spectrogram(x),
]


@pytest.mark.full
@pytest.mark.usefixtures("seeded_inference")
def test_pytorchs_operators():
    inputs = [*torch.randn(2, 3, 8, dtype=torch.complex64).clone(), torch.randn(3, 8)]
    traced = Traced([(function, [x.clone() for x in inputs]) for function in COMPLEX])
    for number, function in enumerate(COMPLEX):
        pairs = zip(traced.run(number, inputs), function(*inputs), strict=True)
        for place, (bits, y) in enumerate(pairs):
            wanted = torch.view_as_real(y.resolve_conj()) if y.is_complex() else y
            assert difference(bits, wanted) is None, (number, place)


@pytest.mark.usefixtures("seeded_inference")
def test_complex_inputs_and_outputs_of_a_compiled_model(tmp_path):
    def rotate(x, turns):
        rotated = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns
        return torch.view_as_real(rotated).flatten(-2), torch.fft.fft(rotated)

    x, turns = torch.randn(3, 200), torch.randn(100, dtype=torch.complex64)
    fast = sunward.optimize(rotate, x, turns, budget=0)
    torch.testing.assert_close(fast(x, turns.conj()), rotate(x, turns.conj()), atol=1e-4, rtol=0)
    fast.save(tmp_path / "artifact")
    pairs = sunward.load(tmp_path / "artifact")(x, turns)[1]
    torch.testing.assert_close(torch.view_as_complex(pairs), fast(x, turns)[1])


def test_what_complex_numbers_lack_is_named():
    with pytest.raises(sunward.InputError, match=r"'tanh.default' at .* not supported on complex"):
        sunward.optimize(lambda z: z.tanh(), torch.ones(2, dtype=torch.complex64), budget=0)


@pytest.mark.full
def test_jax():
    import jax.numpy as jnp

    def filtered(x, z):
        spectrum = jnp.fft.rfft2(x) * jnp.exp(1j * jnp.angle(z)) / (2 + z**2)
        return jnp.fft.irfft2(spectrum), jnp.fft.ifft(z.conj()), jnp.abs(z @ z.T)

    x = jnp.asarray(np.random.default_rng(0).standard_normal((3, 6, 8), np.float32))
    inputs = x[0], (x[1] + 1j * x[2])[:, :5]
    found = sunward.optimize(filtered, *inputs, budget=0)(*inputs)
    for ours, theirs in zip(found, filtered(*inputs), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
