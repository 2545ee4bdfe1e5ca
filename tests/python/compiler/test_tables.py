"""Integers from data as indices, through the program and the Python package."""

import numpy as np
import pytest

import sunward
from support import ROOT, assert_close, build, sunward_json

MEAN = ROOT / "examples" / "library" / "mean.graph"
LIVE_SUM = """sunward tile 1
kernel (lengths: i32[3], x: f32[3, 40], out y: f32[3]):
  grid (b < 3):
    let n = lengths[b] in 0..{most}
    map (): y[b] = 0.0
    reduce sum () over (k < n vector): y[b] <- x[b, k]
"""


def test_a_model_with_lengths_is_built_run_and_guarded(tmp_path):
    folder = build(MEAN, tmp_path / "out").folder
    assert sunward_json("run", folder)
    model = sunward.load(folder)
    x = np.random.default_rng(0).standard_normal((3, 8, 2), np.float32)
    lengths = np.int32([8, 1, 5])
    x[1, 1:] = np.nan
    assert_close(
        model(x, lengths), np.float32([x[b, :n].mean(0) * [1, 10] for b, n in enumerate(lengths)])
    )
    with pytest.raises(sunward.InputError, match=r"'lengths' has a value outside its range 1\.\.8"):
        model(x, lengths - 1)


def test_a_bound_counts_the_lengths_that_are_given():
    def least_bytes(*lengths):
        found = sunward.bound(MEAN, np.ones((2, 8, 2), np.float32), np.int32(lengths))
        return found.to_dict()["bytes_read"]

    assert least_bytes(8, 8) - least_bytes(2, 3) == (16 - 5) * 2 * 4


def test_a_written_kernel_is_proved_over_the_range_and_held_to_it(tmp_path):
    (file := tmp_path / "sum.tile").write_text(LIVE_SUM.format(most=40))
    live_sum, x = sunward.kernel(file), np.ones((3, 40), np.float32)
    np.testing.assert_array_equal(live_sum(np.int32([40, 0, 17]), x), [40, 0, 17])
    with pytest.raises(sunward.InputError, match="'lengths' has a value outside"):
        live_sum(np.int32([41, 0, 17]), x)
    file.write_text(LIVE_SUM.format(most=41))
    with pytest.raises(sunward.VerificationError, match="outside"):
        sunward.kernel(file)


@pytest.mark.parametrize("kind", ["f32", "i32"])
def test_the_position_of_an_extreme_among_no_values_is_zero(kind, tmp_path):
    (path := tmp_path / "m.graph").write_text(
        f"sunward graph 1\ninput x: {kind}[3, 37]\ninput n: i32[3] in 0..37 example total 60\n"
        "y: i64[b < 3] = argmax(k < n[b]) x[b, k]\noutput y\n"
    )
    x = np.arange(111, dtype=np.float32 if kind == "f32" else np.int32).reshape(3, 37)
    assert list(sunward.optimize(path, budget=0)(x, np.int32([0, 1, 37]))) == [0, 0, 36]


def test_a_scatter_takes_its_places_from_a_table_of_i32(tmp_path):
    (path := tmp_path / "m.graph").write_text(
        "sunward graph 1\ninput pool: f32[5]\ninput x: f32[2]\n"
        "input place: i32[2] in 0..4 example distinct\n"
        "y: f32[5] = scatter(t < 2) pool[place[t]] <- x[t]\noutput y\n"
    )
    model = sunward.optimize(path, budget=0)
    y = model(np.zeros(5, np.float32), np.float32([1, 2]), np.int32([3, 0]))
    assert list(y) == [2, 0, 0, 1, 0]
