"""Runs ONNX's own node tests on compiled code, and writes the manual's table of operators.

The tests on strings, sequences, optionals, training and random operators are left out.
"""

import argparse
import collections
import multiprocessing
import os
import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import results
import sunward
from sunward import onnx_backend

PAGE = Path(__file__).parent.parent / "docs" / "compiler" / "onnx.md"
VERDICTS = ["right", "refused", "disputed", "wrong"]


def _is_numeric(case: Any) -> bool:
    graph = case.model.graph
    types = [value.type for value in (*graph.input, *graph.output)]
    return (
        all(
            t.HasField("tensor_type") and t.tensor_type.elem_type != onnx.TensorProto.STRING
            for t in types
        )
        and not any("training" in node.domain for node in graph.node)
        and not re.search("training|bernoulli|random|multinomial", case.name)
    )


@cache
def numeric_cases() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    return {case.name: case for case in cases if _is_numeric(case)}


def _arrays(values: Any) -> list[Any]:
    return [
        onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v)
        for v in values
    ]


def _difference(found: Any, wanted: Any, case: Any) -> str | None:
    """By the rule of ONNX's own test runner."""
    for a, b in zip(found, wanted, strict=True):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{a.dtype}{a.shape} is not {b.dtype}{b.shape}"
        if a.dtype.kind in "biu":
            close = a == b
        else:
            rtol = max(case.rtol, 2**-6) if b.dtype.name == "bfloat16" else case.rtol
            close = np.isclose(a.astype(float), b.astype(float), rtol, case.atol, equal_nan=True)
        if not close.all():
            return f"{a[~close][:3]} is not {b[~close][:3]}"
    return None


def _evaluated(case: Any, inputs: list[Any]) -> list[Any]:
    feed = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=True)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _arrays(ReferenceEvaluator(case.model).run(None, feed))


def _is_closer_to_exact(name: str, inputs: list[Any], found: list[Any], wanted: list[Any]) -> bool:
    """For a case in fp16 that spells an operator out: exact is that operator in fp64."""
    whole = numeric_cases().get(name.removesuffix("_expanded"))
    if not name.endswith("_expanded") or not whole or any(y.dtype != np.float16 for y in wanted):
        return False
    exact = _evaluated(whole, [x.astype(float) if x.dtype == np.float16 else x for x in inputs])
    return all(
        ours.shape == y.shape and np.abs(ours - y).max() <= np.abs(stored - y).max()
        for ours, stored, y in zip(found, wanted, exact, strict=True)
    )


def judge(name: str) -> tuple[str, str]:
    """One of VERDICTS, and its reason.

    A case is disputed if ONNX's own evaluator fails it too, or its stored answer is the worse one.
    """
    case = numeric_cases()[name]
    inputs, wanted = map(_arrays, case.data_sets[0])
    try:
        found = onnx_backend.prepare(case.model).run(inputs)
    except sunward.Error as error:
        return "refused" if isinstance(error, sunward.InputError) else "wrong", str(error)
    if (difference := _difference(found, wanted, case)) is None:
        return "right", ""
    if _difference(_evaluated(case, inputs), wanted, case) is not None:
        return "disputed", f"ONNX's own evaluator fails it too: {difference}"
    if _is_closer_to_exact(name, inputs, list(found), wanted):
        return "disputed", f"the stored answer is farther from fp64: {difference}"
    return "wrong", difference


def table(verdicts: dict[str, str]) -> str:
    """A case that was expanded from an operator's definition counts in the totals only."""
    by_operator = collections.defaultdict(list)
    for name, verdict in verdicts.items():
        nodes = [n for n in numeric_cases()[name].model.graph.node if n.op_type != "Constant"]
        if len(nodes) == 1 and "_expanded" not in name:
            by_operator[nodes[0].op_type].append(verdict == "right")
    rows: dict[str, list[str]] = {"All": [], "Some": [], "None": []}
    for operator, passes in sorted(by_operator.items()):
        kind = "All" if all(passes) else "Some" if any(passes) else "None"
        rows[kind].append(
            f"{operator} ({sum(passes)} of {len(passes)})" if kind == "Some" else operator
        )
    counts = collections.Counter(verdicts.values())
    totals = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS)
    return "\n".join(
        [
            f"Of the {len(verdicts):,} node tests on numeric tensors in onnx {onnx.__version__}, "
            f"{counts['right'] / len(verdicts):.1%} pass:\n{totals}.\n",
            "| Tests that pass | Operators |\n|---|---|",
            *(f"| {kind} | {', '.join(operators)} |" for kind, operators in rows.items()),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument(
        "--write", action="store_true", help="put the table in docs/compiler/onnx.md"
    )
    options = parser.parse_args()
    names = [name for name in numeric_cases() if re.search(options.pattern, name)]
    verdicts = {}
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        for name, (verdict, reason) in zip(names, pool.imap(judge, names), strict=True):
            verdicts[name] = verdict
            if verdict != "right":
                print(f"{verdict}: {name}: {reason}", flush=True)
    print(text := table(verdicts))
    if options.write:
        results.rewrite(PAGE, text)
    raise SystemExit("wrong" in verdicts.values())


if __name__ == "__main__":
    main()
