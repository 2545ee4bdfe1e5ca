"""Races the CPU kernels of examples/kernels against PyTorch and ONNX Runtime, in every form that
those have for the job. Exits with 1 if a kernel is below 90% of the best."""

import argparse
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper

import sunward
from contenders import RETAINED_HEAP, Call, sample
from models import relative_error

EXAMPLES = Path(__file__).parent.parent / "examples" / "kernels"
TOLERANCE = 1e-4
WANTED_SHARE = 0.9
PAUSE_SECONDS = 0.25  # For spinning thread pools to go idle.

Example = dict[str, Any]  # The names of an example's .py file.
Arrays = dict[str, Any]
Peers = dict[str, Call]


def onnx_call(nodes: list[Any], inputs: Arrays, weights: Arrays | None = None) -> Call:
    """Runs the nodes for their result `y`. ONNX Runtime may pack the weights beforehand."""
    inputs = {name: np.ascontiguousarray(x) for name, x in inputs.items()}
    graph = helper.make_graph(
        nodes,
        "peer",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, inputs)[0]


def gemm_peers(_example: Example, a: Any, b: Any) -> Peers:
    return {
        "PyTorch": lambda: a @ b,
        "ONNX Runtime": onnx_call([helper.make_node("MatMul", "ab", "y")], {"a": a, "b": b}),
    }


def attention_peers(example: Example, q: Any, k: Any, v: Any) -> Peers:
    heads, length, _ = q.shape
    model = example["Model"]()
    standard = helper.make_node("Attention", "qkv", "y", is_causal=1)
    own = helper.make_node(
        "MultiHeadAttention", "qkv", "y", domain="com.microsoft", num_heads=heads, unidirectional=1
    )
    by_head = {"q": q[None], "k": k[None], "v": v[None]}
    by_token = onnx_call([own], by_head | {"q": q.transpose(0, 1).reshape(1, length, -1)})
    return {
        "PyTorch": lambda: model(q, k, v),
        "ONNX Runtime, Attention": onnx_call([standard], by_head),
        "ONNX Runtime, MultiHeadAttention": (
            lambda: by_token().reshape(length, heads, -1).swapaxes(0, 1)
        ),
    }


def expert_nodes(e: int) -> list[Any]:
    """Adds one expert's part to `y{e}`."""

    def node(kind: str, inputs: str, output: str, **attributes: Any) -> Any:
        names = [name.replace("#", str(e)) for name in inputs.split()]
        return helper.make_node(kind, names, [output.replace("#", str(e))], **attributes)

    return [
        node("Equal", "chosen expert#", "mask#"),
        node("NonZero", "mask#", "found#"),
        node("Transpose", "found#", "pairs#"),
        node("Gather", "pairs# first", "tokens#", axis=1),
        node("GatherND", "x tokens#", "own#"),
        node("MatMul", "own# gate#", "gates#"),
        node("MatMul", "own# up#", "ups#"),
        node("Sigmoid", "gates#", "open#"),
        node("Mul", "gates# open#", "silu#"),
        node("Mul", "silu# ups#", "hidden#"),
        node("MatMul", "hidden# down#", "result#"),
        node("GatherND", "share pairs#", "shares#"),
        node("Mul", "result# shares#", "part#"),
        node("ScatterND", "y# tokens# part#", f"y{e + 1}", reduction="add"),
    ]


def moe_peers(example: Example, *inputs: Any) -> Peers:
    x, chosen, share = (part.flatten(0, 1) for part in inputs[:3])
    gate, up, down = (example["joined"](panels).contiguous() for panels in inputs[3:])
    experts = range(len(gate))
    weights = {"first": [0], "y0": torch.zeros_like(x)}
    for e in experts:
        weights |= {f"expert{e}": e, f"gate{e}": gate[e], f"up{e}": up[e], f"down{e}": down[e]}
    nodes = [node for e in experts for node in expert_nodes(e)]
    nodes.append(helper.make_node("Identity", [f"y{len(gate)}"], "y"))

    scores = torch.full((len(x), len(gate)), -1e4).scatter(1, chosen, share.log())
    fused = helper.make_node(
        "MoE",
        ["x", "scores", "both", "", "down"],
        "y",
        domain="com.microsoft",
        k=chosen.shape[1],
        activation_type="swiglu",
        swiglu_fusion=1,
        normalize_routing_weights=1,
    )
    both = torch.stack([gate.mT, up.mT], dim=2).flatten(1, 2)
    return {
        "PyTorch": lambda: example["mix"](x, chosen, share, gate, up, down),
        "ONNX Runtime, a product per expert": onnx_call(
            nodes, {"x": x, "chosen": chosen, "share": share[..., None]}, weights
        ),
        "ONNX Runtime, MoE": onnx_call(
            [fused], {"x": x, "scores": scores}, {"both": both, "down": down.mT.contiguous()}
        ),
    }


PEERS: dict[str, Callable[..., Peers]] = {
    "gemm": gemm_peers,
    "attention": attention_peers,
    "moe": moe_peers,
}


def interleaved(calls: Peers, rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            times[name].append(sample(call))
    return times


def race(name: str, rounds: int) -> float:
    """Prints a row for each peer, and gives the kernel's speed as a share of the best one's."""
    example = runpy.run_path(str(EXAMPLES / f"{name}_cpu.py"))
    inputs = example["get_inputs"]()
    kernel = sunward.kernel(EXAMPLES / f"{name}_cpu.tile", threads=torch.get_num_threads())
    peers = PEERS[name](example, *inputs)
    ours = kernel(*inputs).numpy()
    for peer, call in peers.items():
        if not relative_error(ours, np.asarray(call()).reshape(ours.shape)) <= TOLERANCE:
            raise SystemExit(f"{name}: the kernel and {peer} disagree")
    times = interleaved({"kernel": lambda: kernel(*inputs)} | peers, rounds)
    shares = {peer: statistics.median(np.divide(times[peer], times["kernel"])) for peer in peers}
    milliseconds = {who: f"{statistics.median(own) * 1e3:.1f} ms" for who, own in times.items()}
    for peer, share in shares.items():
        print(
            f"| {name} | {milliseconds['kernel']} | {peer} | {milliseconds[peer]} | {share:.2f} |"
        )
    return float(min(shares.values()))


def main() -> None:
    if os.environ.get("GLIBC_TUNABLES") != RETAINED_HEAP:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": RETAINED_HEAP})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(PEERS))
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    torch.manual_seed(0)
    print("| Kernel | Time | Peer | Its time | Speedup |\n|---|---:|---|---:|---:|")
    shares = [race(name, options.rounds) for name in PEERS if options.only in (None, name)]
    raise SystemExit(0 if min(shares) >= WANTED_SHARE else 1)


if __name__ == "__main__":
    main()
