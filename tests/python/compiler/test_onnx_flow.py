"""Sizes from data, branches and loops in ONNX models, against ONNX Runtime."""

import json
from typing import NamedTuple

import numpy as np
import onnx.parser
import pytest

import sunward
from support import ROOT, build, output_of, reference, refusal, save_model, sunward_json

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(*values):
    return np.array(values, np.int64)


def boxes(*shape):
    corners = RANDOM.uniform(0, 10, (*shape, 2)).astype(np.float32)
    return np.concatenate([corners, corners + 3 * floats(*shape, 2)], -1)


class Case(NamedTuple):
    text: str
    calls: list  # The first is the example.
    dims: dict | None = None


CASES = {
    "masks": Case(
        """m (float[4, 9] x, float[9, 5] w) => (int64[2, N] at, float[M, 5] y, float s) {
            zero = Constant<value = float {0}>()
            one = Constant<value = float {1}>()
            mask = Greater(x, zero)
            at = NonZero(mask)
            rows = Transpose(at)
            kept = GatherND(x, rows)
            s = ReduceSum<keepdims = 0>(kept)
            tops = ReduceMax<axes = [1], keepdims = 0>(x)
            large = Greater(tops, one)
            chosen = Compress<axis = 0>(x, large)
            y = MatMul(chosen, w)
        }""",
        [(x, floats(9, 5)) for x in (floats(4, 9), -abs(floats(4, 9)), 2 + abs(floats(4, 9)))],
    ),
    "unique": Case(
        """m (int64[n] x) =>
            (int64[A] a, int64[A] b, int64[n] c, int64[A] d, int64[B] e, int64[n] g) {
            a, b, c, d = Unique(x)
            e, f, g = Unique<sorted = 0>(x)
        }""",
        [(RANDOM.integers(-3, 4, n),) for n in (12, 1, 40)] + [(integers(2**63 - 1, -(2**63), 0),)],
        {"n": (1, 40)},
    ),
    "suppression": Case(
        """m (float[2, n, 4] boxes, float[2, 3, n] scores,
              int64[1] most, float[1] overlap, float[1] least) => (int64[K, 3] kept) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        [
            (boxes(2, n), floats(2, 3, n).round(1), integers(most), *np.float32([[0.2], [least]]))
            for n, most, least in [(50, 99, 0), (70, 3, -9), (1, 5, -9), (9, 0, 0), (9, 5, 99)]
        ],
        {"n": (1, 70)},
    ),
    "the best few boxes": Case(
        """m (float[1, 60, 4] boxes, float[1, 2, 60] scores, bool c) => (int64[K] few) {
            kept = If(c) <
                then_branch = t () => (ids) {
                    most = Constant<value = int64[1] {99}>()
                    two = Constant<value = int64 {2}>()
                    all = NonMaxSuppression(boxes, scores, most)
                    ids = Gather<axis = 1>(all, two)
                },
                else_branch = e () => (ids) { ids = Constant<value = int64[1] {7}>() }>
            start = Constant<value = int64[1] {2}>()
            end = Constant<value = int64[1] {9}>()
            few = Slice(kept, start, end)
        }""",
        [
            (boxes(1, 60) * s, floats(1, 2, 60), np.array(s != 0))
            for s in (1, 0, np.float32([0, 0, 1, 1]))
        ],
    ),
    "sizes from values": Case(
        """m (float[6, 8] x, int64[1] a, int64[1] b, int64[1] k)
            => (float[6, A] forth, float[6, B] back, float[6, K] top,
                int64[R] run, float[T, 8] tiled) {
            one = Constant<value = int64[1] {1}>()
            minus = Constant<value = int64[1] {-2}>()
            three = Constant<value = int64 {3}>()
            forth = Slice(x, a, b, one)
            back = Slice(x, b, a, one, minus)
            top, places = TopK(x, k)
            first = Squeeze(a)
            last = Squeeze(b)
            run = Range(first, last, three)
            times = Concat<axis = 0>(k, one)
            tiled = Tile(x, times)
        }""",
        [
            (floats(6, 8), integers(a), integers(b), integers(k))
            for a, b, k in [(1, 6, 3), (-5, -1, 8), (5, 2, 1), (-99, 99, 2)]
        ],
    ),
    "sizes that agree only when it runs": Case(
        """m (float[12] x, bool[12] p, bool[12] q) => (float[N] y, float[M, 2] pairs) {
            a = Compress(x, p)
            b = Compress(x, q)
            y = Mul(a, b)
            form = Constant<value = int64[2] {-1, 2}>()
            pairs = Reshape(y, form)
        }""",
        [(floats(12), np.arange(12) < n, np.arange(12) >= 12 - n) for n in (4, 12, 2)],
    ),
    "many parts": Case(
        """m (float[7, 2] x, bool[7] p, bool[7] q) => (float[N, 2] y) {
            both = And(p, q)
            neither = Xor(p, q)
            a = Compress<axis = 0>(x, p)
            b = Compress<axis = 0>(x, q)
            c = Compress<axis = 0>(x, both)
            d = Compress<axis = 0>(x, neither)
            y = Concat<axis = 0>(a, b, x, c, d)
        }""",
        [(floats(7, 2), floats(7) > t, floats(7) > t) for t in (0, -9, 9)],
    ),
    "branches": Case(
        """m (float[3, 8] x, float[8, 8] w, bool c, bool d, int64[2] ids)
            => (float[N, 8] y, float[3, 8] z) {
            base = Tanh(x)
            y, other = If(c) <
                then_branch = t () => (p, q) {
                    p = MatMul(base, w)
                    q = Identity(x)
                },
                else_branch = e () => (p, q) {
                    p = Gather(base, ids)
                    q = If(d) <
                        then_branch = tt () => (r) { r = Exp(base) },
                        else_branch = ee () => (r) { r = Softmax(x) }>
                }>
            z = Add(other, base)
        }""",
        [
            (floats(3, 8), floats(8, 8), np.array(c), np.array(d), integers(*ids))
            for c, d, ids in [(True, True, (7, 7)), (False, True, (2, 0)), (False, False, (1, 1))]
        ],
    ),
    "a loop with a condition": Case(
        """m (float[5] x, float[5] other, int64 most) => (float[5] y, float[5] z, float[N, 5] all) {
            go = Constant<value = bool {1}>()
            y, z, all = Loop(most, go, x, other) <
                body = b (int64 i, bool c, float[5] v, float[5] u) => (more, old, next, row) {
                    old = Identity(u)
                    rate = Constant<value = float {1.5}>()
                    limit = Constant<value = float {100}>()
                    next = Mul(v, rate)
                    turn = Cast<to = 1>(i)
                    row = Add(v, turn)
                    size = ReduceL1<keepdims = 0>(next)
                    more = Less(size, limit)
                }>
        }""",
        [(floats(5), floats(5), np.array(most)) for most in (2**63 - 1, 3, 1)],
    ),
    "a loop that grows": Case(
        """m (float[1, 4] x, float[4, 4] w, int64 turns) => (float[N, 4] y) {
            y = Loop(turns, "", x) <
                body = b (int64 i, bool c, float[M, 4] seen) => (more, longer) {
                    more = Identity(c)
                    mean = ReduceMean<axes = [0]>(seen)
                    mixed = MatMul(mean, w)
                    row = Tanh(mixed)
                    longer = Concat<axis = 0>(seen, row)
                }>
        }""",
        [(floats(1, 4), floats(4, 4), np.array(turns)) for turns in (5, 0, 70)],
    ),
    "nested loops": Case(
        """m (float[n, 40, 3] x, float[3] start) => (float[3] total, float[40, n, 3] sums) {
            total, sums = Scan<num_scan_inputs = 1, scan_output_axes = [1],
                scan_input_directions = [1],
                body = outer (float[3] s, float[40, 3] rows) => (t, all) {
                    t, all = Scan<num_scan_inputs = 1,
                                  body = inner (float[3] a, float[3] row) => (b, c) {
                        sum = Add(a, row)
                        b = Sin(sum)
                        c = Add(a, s)
                    }>(s, rows)
                }>(start, x)
        }""",
        [(floats(n, 40, 3), floats(3)) for n in (3, 1, 9)],
        {"n": (1, 9)},
    ),
    "recurrent": Case(
        """m (float[n, 3, 5] x, float[2, 24, 5] w, float[2, 24, 6] r, int32[3] lengths)
            => (float[n, 2, 3, 6] y, float[2, 3, 6] h, float[2, 3, 6] c) {
            y, h, c = LSTM<hidden_size = 6, direction = "bidirectional">(x, w, r, "", lengths)
        }""",
        [
            (floats(n, 3, 5), floats(2, 24, 5), floats(2, 24, 6) / 3, np.int32([n, 1, n // 2]))
            for n in (7, 2, 5000)
        ],
        {"n": (1, 5000)},
    ),
}


def saved(text, folder):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    return save_model(model, folder / "m.onnx"), [value.name for value in model.graph.input]


def check_case(case, folder, **options):
    file, names = saved(case.text, folder)
    model = sunward.optimize(file, *case.calls[0], dims=case.dims, budget=0, **options)
    assert {kernel["verdict"] for kernel in model.report["kernels"]} == {"proved"}
    for call in case.calls:
        results = model(*call)
        expected = reference(file, dict(zip(names, call, strict=True)))
        for got, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
    return model


@pytest.mark.parametrize("name", CASES)
def test_a_model_gives_its_true_shapes_and_values(name, tmp_path):
    check_case(CASES[name], tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=() if n == "a loop with a condition" else pytest.mark.full)
        for n in CASES
    ],
)
def test_a_device_follows_the_same_flow(name, tmp_path):
    check_case(CASES[name], tmp_path, target="opencl")


def test_sizes_that_differ_when_it_runs_are_refused(tmp_path):
    case = CASES["sizes that agree only when it runs"]
    model = sunward.optimize(saved(case.text, tmp_path)[0], *case.calls[0], budget=0)
    for first, second in [(4, 6), (3, 3)]:
        with pytest.raises(sunward.InputError, match="differ"):
            model(floats(12), np.arange(12) < first, np.arange(12) < second)


def test_a_branch_whose_shapes_do_not_fit_fails_only_when_it_is_taken(tmp_path):
    text = """m (float[3] x, float[4] w, bool c) => (float[3] y) {
        y = If(c) <then_branch = t () => (a) { a = Neg(x) },
                   else_branch = e () => (b) { b = Add(x, w) }>
    }"""
    x, w = floats(3), floats(4)
    model = sunward.optimize(saved(text, tmp_path)[0], x, w, np.array(True), budget=0)
    np.testing.assert_array_equal(model(x, w, np.array(True)), -x)
    with pytest.raises(sunward.InputError, match="do not broadcast"):
        model(x, w, np.array(False))


COUNT_UP = """m (int64 n) => (int64[N] y) {
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    y = Range(zero, n, one)
}"""
CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int count, char** words) {
  m_instance* model;
  size_t bytes;
  sunward_tensor room, result;
  int64_t n = atoi(words[2]);
  if (m_create(words[1], 1, &model) || m_workspace_size(model, NULL, &bytes)) return 1;
  if (m_describe_output(model, NULL, 0, &room)) return 1;
  const void* input = &n;
  void* output = malloc(room.bytes);
  void* workspace = malloc(bytes);
  int status = m_run_and_describe(model, NULL, &input, &output, workspace, bytes, NULL, &result);
  if (status) return puts(m_status_message(status)) < 0;
  const int64_t last = ((int64_t*)output)[n - 1];
  printf("%ld %ld %zu %ld", room.shape[0], result.shape[0], result.bytes, last);
}
"""


def test_a_capacity_is_chosen_reported_and_kept_to(tmp_path):
    file, _ = saved(COUNT_UP, tmp_path)
    np.save(n := tmp_path / "n.npy", np.array(5))
    folder = build(
        file, tmp_path / "out", "--dim=count0=100", f"--input=n={n}", "--prefix=m"
    ).folder
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["counts"] == [{"name": "count0", "min": 0, "max": 100}]
    assert sunward_json("run", folder, f"--input=n={n}")["outputs"][0]["shape"] == [5]
    (source := tmp_path / "caller.c").write_text(CALLER)
    output_of("cc", "-I", folder, source, folder / "model.so", "-o", caller := tmp_path / "caller")
    assert output_of(caller, folder / "weights.safetensors", 7) == "100 7 56 6"
    assert "count0, outside its range 0:100" in output_of(
        caller, folder / "weights.safetensors", 101
    )
    assert "no dimension 'count7'" in refusal("optimize", file, "--dim=count7=5", "-o", folder)


def test_a_long_recurrence_has_no_more_kernels_than_a_short_one(tmp_path):
    text = """m (float[n, 2, 8] x, float[1, 24, 8] w, float[1, 24, 8] r) => (float[n, 1, 2, 8] y) {
        y = GRU<hidden_size = 8>(x, w, r)
    }"""
    file, _ = saved(text, tmp_path)
    short, long = (sunward.optimize(file, dims={"n": n}, budget=0).report for n in (40, 4000))
    assert len(long["kernels"]) == len(short["kernels"]) < 12
    counted = sunward.bound(file, dims={"n": 4000}).to_dict()["contraction_flops"]
    assert sum(kernel["contraction_flops"] for kernel in long["kernels"]) == pytest.approx(
        counted, 1e-3
    )


def test_the_manuals_graph_with_controls_doubles_until_it_is_done(tmp_path):
    manual = (ROOT / "docs" / "core" / "graph.md").read_text()
    text = manual.partition("## Controls")[2].split("```")[1]
    (file := tmp_path / "m.graph").write_text(text.lstrip())
    x = np.ones(8, np.float32)
    model = sunward.optimize(file, x, budget=0)
    assert [list(model(x * scale)) for scale in (1, 10)] == [[16] * 4, [20]]
    with pytest.raises(sunward.InputError, match="turn, outside its range 0:63"):
        model(-x)
    file.write_text(text.lstrip().replace("= last[i]", "= twice[i]"))
    with pytest.raises(sunward.InputError, match="outside its branch or loop"):
        sunward.optimize(file, x, budget=0)
