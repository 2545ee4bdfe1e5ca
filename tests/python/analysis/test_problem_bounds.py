"""SOL-ExecBench problems: the arithmetic that they allow, and Python that reads their inputs."""

import json
import os
import textwrap

import numpy as np
import pytest
import torch

import sunward
from sunward import _core
from sunward._arrays import bits_of
from sunward._judge.problems import SolProblem
from sunward._trace import files, trace
from sunward._trace.deferred import run
from sunward._trace.deferred.values import Evaluator
from sunward._trace.listing import Listing, Request
from sunward._trace.pytorch_module import split
from sunward._trace.structure import Arguments
from support import ROOT

B200_F16_FLOPS = 2250e12
N = 8192
CUBE_FLOPS = 2 * N**3


def problem(folder, source, inputs, outputs=None, workloads=({},), axes=None):
    """An input is its type, its shape and, if it is not random, where it comes from."""

    def specs(arrays):
        return {name: {"dtype": own[0], "shape": own[1]} for name, own in arrays.items()}

    definition = {
        "name": "test",
        "axes": {name: {"type": "var"} for name in axes or ()},
        "inputs": specs(inputs),
        "outputs": specs(outputs or {"y": ("float32", [1])}),
        "reference": "import torch\n" + textwrap.dedent(source),
        "custom_inputs_entrypoint": "get_inputs",
    }
    origins = {name: own[2] for name, own in inputs.items() if len(own) > 2}
    lines = [{"uuid": "w", "axes": axes or {}, "inputs": origins} | own for own in workloads]
    (folder / "definition.json").write_text(json.dumps(definition))
    (folder / "workload.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder


def bound(folder, **options):
    return sunward.bound(folder, machine="b200", cache="cold", **options).to_dict()


CUSTOM = {"type": "custom"}
SQUARE = ("float32", [N, N])
PRODUCT = "def run(a, b): return a @ b"


@pytest.mark.parametrize(
    ("absolute", "passes", "said"), [(2e-3, 1, "admits the 11 bits"), (1e-5, 3, "rules TF32 out")]
)
def test_the_tolerance_decides_the_rate_of_fp32(tmp_path, absolute, passes, said):
    workload = {"tolerance": {"max_atol": absolute, "max_rtol": 1e-5}}
    found = bound(problem(tmp_path, PRODUCT, {"a": SQUARE, "b": SQUARE}, workloads=[workload]))
    assert found["seconds"]["fused"] == pytest.approx(passes * CUBE_FLOPS / B200_F16_FLOPS)
    assert said in found["arithmetic"]
    as_written = bound(tmp_path, precision="fp32")
    assert as_written["seconds"]["fused"] == pytest.approx(CUBE_FLOPS / 74.45e12)


def test_sizes_that_are_set_choose_the_workload(tmp_path):
    workloads = [{"axes": {"n": n}, "tolerance": {"max_atol": n / 8}} for n in (2, 4)]
    matrix = ("float32", ["n", "n"])
    problem(tmp_path, PRODUCT, {"a": matrix, "b": matrix}, workloads=workloads, axes={"n": 2})
    for setting, absolute in ("n=4", 0.5), ("n=5", 0.25):
        listing = trace(*files.load(str(tmp_path), [setting]), Request(only_counted=True)).listing
        assert listing.json["problem"]["absolute"] == absolute


FP8_IN_FLOATS = """
def rounded(x):
    blocks = x.reshape(len(x), -1, 128)
    scale = blocks.abs().amax(-1, keepdim=True) / 448
    return ((blocks / scale).to(torch.float8_e4m3fn).float() * scale).reshape(x.shape)

def run(a, b):
    return rounded(a.float()) @ rounded(b.float()).T
"""
FP4 = """
def run(a, b, scale):
    return torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.float32)
"""


def test_quantised_arithmetic_in_floats_counts_as_fp8(tmp_path):
    matrix = ("bfloat16", [N, N])
    found = bound(problem(tmp_path, FP8_IN_FLOATS, {"a": matrix, "b": matrix}))
    assert found["seconds"]["fused"] == pytest.approx(CUBE_FLOPS / (2 * B200_F16_FLOPS))
    assert found["arithmetic"].startswith("f8e4m3 products")


def test_packed_products_count_as_fp4(tmp_path):
    source = FP4 + textwrap.dedent(f"""
        def get_inputs(axes, device):
            packed = torch.randint(256, ({N}, {N // 2}), dtype=torch.uint8)
            return dict.fromkeys("ab", packed.view(torch.float4_e2m1fn_x2))
    """)
    packed = ("float4_e2m1fn_x2", [N, N // 2], CUSTOM)
    inputs = {"a": packed, "b": packed, "scale": ("float8_e4m3fn", [N * N // 16])}
    found = bound(problem(tmp_path, source, inputs))
    assert found["seconds"]["fused"] == pytest.approx(CUBE_FLOPS / (4 * B200_F16_FLOPS))
    assert found["bytes_read"] == N * N + N * N // 16


@pytest.mark.parametrize(
    "body",
    [
        "return torch.cat([cache, new * 2])",
        "cache = cache.clone(); cache[5:7] = new * 2; return cache",
        "cache[:2] = new * 2; return cache",
        "return cache.index_copy(0, torch.tensor([3, 9]), new * 2)",
    ],
)
def test_a_returned_cache_costs_only_its_writes(tmp_path, body):
    inputs = {"cache": ("float32", [10**6, 1024]), "new": ("float32", [2, 1024])}
    found = bound(problem(tmp_path, f"def run(cache, new): {body}", inputs))
    assert (found["bytes_read"], found["bytes_written"]) == (8192, 8192)


@pytest.mark.parametrize(
    "body",
    [
        "(new * 2)[:, None].expand(2, 10**6, 1024)",
        "torch.zeros(10**6, 1024).index_add(0, torch.tensor([3, 9]), new).view(-1)",
    ],
)
def test_repeats_and_zeros_are_not_written(tmp_path, body):
    found = bound(
        problem(tmp_path, f"def run(new): return {body}", {"new": ("float32", [2, 1024])})
    )
    assert (found["bytes_read"], found["bytes_written"]) == (8192, 8192)


def test_only_the_pages_that_are_used_count(tmp_path):
    source = """
        def run(q, kv_cache, kv_indptr, kv_indices):
            assert kv_indptr[-1].item() == len(kv_indices)
            keys, ends = kv_cache.float(), kv_indptr.tolist()
            scores = [keys[kv_indices[a:b].long()] @ row for a, b, row in zip(ends, ends[1:], q)]
            return torch.cat(scores)
    """
    missing = {"type": "safetensors", "path": "missing.safetensors", "tensor_key": "x"}
    inputs = {
        "q": ("float32", [3, 64]),
        "kv_cache": ("bfloat16", [10**8, 64]),
        "kv_indptr": ("int32", [4], missing),
        "kv_indices": ("int32", [100], missing),
    }
    found = bound(problem(tmp_path, source, inputs))
    assert found["contraction_flops"] == 2 * 100 * 64
    assert found["bytes_read"] == 3 * 64 * 4 + 100 * 64 * 2
    assert any("kv_indptr, kv_indices are missing" in note for note in found["notes"])


EXPERTS = """
def get_inputs(axes, device):
    return {"chosen": torch.tensor([2, 0, 2, 2, 5, 0])}

def run(x, chosen, weights):
    y = torch.zeros_like(x)
    for expert in range(len(weights)):
        (tokens,) = torch.where(CHOICE == expert)
        if tokens.numel():
            y.index_add_(0, tokens, x[tokens] @ weights[expert])
    return y
"""


def experts(folder, width, choice="chosen"):
    inputs = {
        "x": ("float32", [6, width]),
        "chosen": ("int64", [6], CUSTOM),
        "weights": ("float32", [8, width, width]),
    }
    return problem(folder, EXPERTS.replace("CHOICE", choice), inputs)


def test_experts_count_for_their_own_tokens_and_take_no_memory(tmp_path):
    width = 1 << 17  # The weights would take 512 GiB.
    found = bound(experts(tmp_path, width))
    assert found["contraction_flops"] == 2 * 6 * width**2
    assert found["bytes_read"] == 4 * (3 * width**2 + 6 * width)


@pytest.mark.full
def test_routing_by_floats_is_counted_and_not_compiled(tmp_path):
    choice = "(x @ weights[0])[:, :8].argmax(1)"
    found = bound(experts(tmp_path, 1 << 12, choice))
    assert found["contraction_flops"] == 2 * 6 * (1 << 24)
    assert any("random numbers" in note for note in found["notes"])
    with pytest.raises(sunward.InputError, match="depend on the values of floats"):
        sunward.optimize(experts(tmp_path, 8, choice), budget=0)


def test_an_artifact_for_given_integers_refuses_others(tmp_path):
    model = sunward.optimize(experts(tmp_path, 8), budget=0, threads=1)
    assert any("values of chosen" in warning for warning in model.report["warnings"])
    x, chosen, weights = torch.randn(6, 8), torch.tensor([2, 0, 2, 2, 5, 0]), torch.randn(8, 8, 8)
    torch.testing.assert_close(model(x, chosen, weights), (x[:, None] @ weights[chosen])[:, 0])
    with pytest.raises(sunward.InputError, match="'chosen' has other values"):
        model(x, chosen.flip(0), weights)


def test_a_loop_past_the_limit_is_counted_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "MOST_CALLS", 30)
    source = "def run(a, b): return torch.stack([a[i] @ b for i in range(100)])"
    inputs = {"a": ("float32", [100, 8]), "b": ("float32", [8, 8])}
    found = bound(problem(tmp_path, source, inputs, {"y": ("float32", [100, 8])}))
    assert [own["operation"] for own in found["left_out"]] == ["the remaining calls"]
    assert (found["contraction_flops"], found["bytes_written"]) == (15 * 2 * 64, 3200)


def interpreted(function, inputs, given=None):
    """What the graph that is followed on `inputs` gives, on those or on the given ones."""
    listing = Listing("aten", Request())
    arguments = Arguments(function, tuple(inputs), {}, split)
    run.Run(function, arguments, Evaluator(draws=False)).list_to_compile(listing)
    request = (b"model", {}, [], {}, listing.text(), listing.buffers)
    arrays = [bits_of(x) for x in given or arguments.flat.arrays.values()]
    return [y.view("f4" if y.itemsize == 4 else "i8") for y in _core.interpret(request, arrays)]


def writes_through_views(x, ids):
    y = x.clone()
    row, turned = y[1], y.t()
    turned[2:4] *= 3
    y[:, ::2] += row[::2] + 0
    y.view(-1)[5:9].fill_(-0.0)
    y[ids[0].item() :, -1] = ids[1]
    y[y > 1] = 0.5
    y[ids > 1] = x[ids > 1].exp()
    first, rest = y.split([1, 3])
    torch.add(first, 1.0, out=rest[2:])
    x.mul_(2)
    return y, row + 1, turned.sum(0), torch.nn.functional.one_hot(ids, 5), x


def test_writes_through_views_are_as_in_pytorch(seeded_inference):
    x, ids = torch.randn(4, 6), torch.tensor([2, 1, 0, 3])
    found = interpreted(writes_through_views, [x, ids])
    expected = writes_through_views(x.clone(), ids)
    for ours, theirs in zip(found, [*expected, expected[-1]], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_branch_on_floats_is_checked():
    def model(x):
        return x / x.max() if x.max() != 0 else x

    x = torch.tensor([1.0, 2.0])
    np.testing.assert_allclose(interpreted(model, [x], [x + 2])[0], [0.75, 1])
    with pytest.raises(sunward.InputError, match="goes another way"):
        interpreted(model, [x], [x * 0])


def test_fp4_products_follow_the_layout_of_scales(seeded_inference):
    rows, depth = 256, 128
    codes = torch.randint(16, (rows, depth), dtype=torch.uint8)
    scales = torch.randint(1, 9, (rows, depth // 16)).float()
    tiled = torch.zeros(scales.numel())
    for row, block in np.ndindex(*scales.shape):  # cuBLAS's formula for an offset.
        tile = row // 128 * (depth // 64) + block // 4
        tiled[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + block % 4] = scales[row, block]
    values = torch.from_numpy(codes.numpy().view("float4_e2m1fn").astype(np.float32))
    values *= scales.repeat_interleave(16, 1)

    def model(packed, scale):
        a = packed.view(torch.float4_e2m1fn_x2)
        return torch._scaled_mm(a, a.t(), scale, scale, out_dtype=torch.float32)

    inputs = codes[:, ::2] + 16 * codes[:, 1::2], tiled.to(torch.float8_e4m3fn)
    np.testing.assert_array_equal(interpreted(model, inputs)[0], values @ values.T)


OUR_PROBLEMS = sorted(path.parent for path in (ROOT / "problems").glob("*/definition.json"))


@pytest.mark.parametrize(
    "folder",
    OUR_PROBLEMS[:: 1 if os.environ.get("SUNWARD_TEST_FULL") else 11],
    ids=lambda path: path.name,
)
def test_following_counts_the_products_that_export_does(folder, seeded_inference):
    case = SolProblem({"path": folder, "settings": [], "device": "cpu"}).case(0, 0)
    exported = sunward.bound(case.function, *case.draw(), machine="b200").to_dict()
    followed = bound(folder)
    assert not followed["left_out"]
    assert followed["contraction_flops"] == exported["contraction_flops"]
