"""Which of PyTorch's operators are decomposed or dropped, and what is known of the others."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from sunward import _core
from sunward._arrays import type_name
from sunward._trace.listing import Json

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


def operator_name(overload: Any) -> str:
    return str(overload).removeprefix("aten.")


@cache
def decompositions() -> dict[Any, Any]:
    """PyTorch's own, for the operators that Sunward has no builder for."""
    supported = set(_core.supported_operators("aten"))
    table = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if operator_name(op) not in supported}


def is_dropped(node: Any) -> bool:
    """Of a call that gives no tensor: an assertion, or a size, which is written as a formula."""
    return True


def is_random(node: Any, arguments: Mapping[str, Any]) -> bool:
    if "train" in arguments and "dropout" in arguments:
        return bool(arguments["train"] and arguments["dropout"] and arguments["num_layers"] > 1)
    if "dropout_p" in arguments:
        return bool(arguments["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def implied_arguments(node: Any) -> dict[str, Json]:
    """What a builder needs beyond the schema's arguments."""
    if operator_name(node.target).partition(".")[0] not in _COMPARISONS:
        return {}
    operands = (a.meta["val"] if isinstance(a, torch.fx.Node) else a for a in node.args)
    plain = (1 if isinstance(a, torch.SymInt) else a for a in operands)
    return {"promoted": type_name(torch.result_type(*plain))}
