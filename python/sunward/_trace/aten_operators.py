"""Which of PyTorch's operators are decomposed or dropped, and what is known of the others."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sunward import _core
from sunward._arrays import OPAQUE_TYPES, type_name
from sunward._errors import InputError
from sunward._trace.aten_numbers import is_from_data, number_of
from sunward._trace.aten_rules import corrected
from sunward._trace.listing import Json

_LONGEST_STORED = 1 << 20
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_ASSERTIONS_ON_NUMBERS = {"_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"}
_ASSERTIONS_ON_TENSORS = {"_assert_async", "_linalg_check_errors"}
_ON_OPAQUE_TYPES = {"_scaled_mm", "view", "_unsafe_view", "reshape", "permute", "clone", "alias"}
_ON_OPAQUE_TYPES |= {"slice", "select", "squeeze", "unsqueeze", "expand", "cat", "detach"}


def operator_name(overload: Any) -> str:
    return str(overload).removeprefix("aten.")


def _unless_fixed(rule: Any, *args: Any, **options: Any) -> Any:
    return NotImplemented if _are_numbers(args) else rule(*args, **options)


def _are_numbers(args: Any) -> bool:
    return all(type(arg) in (int, float, bool) for arg in args)


def evenly_spaced(node: Any) -> Any:
    """PyTorch's own values of a fixed arange, linspace or logspace of floats, or else None.

    Its kernels round them in their own way, and an index that is cut from one shows that.
    """
    name, value = operator_name(node.target).partition(".")[0], node.meta.get("val")
    if name not in ("arange", "linspace", "logspace") or not _are_numbers(node.args):
        return None
    if name == "arange" and not (value.is_floating_point() and value.numel() <= _LONGEST_STORED):
        return None
    return node.target(
        *node.args, **{**node.kwargs, "device": "cpu"} if value.is_meta else node.kwargs
    )


@cache
def decompositions() -> dict[Any, Any]:
    """PyTorch's own, for the operators that Sunward has no builder for."""
    supported = set(_core.supported_operators("aten"))
    table = corrected(torch.export.default_decompositions().materialize())
    for op in (torch.ops.aten.linspace.default, torch.ops.aten.logspace.default):
        table[op] = partial(_unless_fixed, table[op])
    return {op: rule for op, rule in table.items() if operator_name(op) not in supported}


def _is_about_layout(number: Any) -> bool:
    """Export gives a symbol to the offset of a view too, which means nothing to an artifact."""
    if torch.is_tensor(number.meta.get("val")):
        return False
    is_layout = operator_name(number.target).startswith(("sym_storage_offset", "sym_stride"))
    return is_layout or any(map(_is_about_layout, number.all_input_nodes))


def is_dropped(node: Any) -> bool:
    """Of a call that gives no tensor. A size is written as a formula where it is used, and the
    ranges decide an assertion about sizes. One about data is kept."""
    name = operator_name(node.target).partition(".")[0]
    if name in _ASSERTIONS_ON_NUMBERS:
        number = node.args[0]
        is_known = not isinstance(number, torch.fx.Node) or not is_from_data(number_of(number))
        return is_known or _is_about_layout(number)
    return name not in _ASSERTIONS_ON_TENSORS


def is_random(node: Any, arguments: Mapping[str, Any]) -> bool:
    if "train" in arguments and "dropout" in arguments:
        return bool(arguments["train"] and arguments["dropout"] and arguments["num_layers"] > 1)
    if "train" in arguments and "p" in arguments:
        return bool(arguments["train"] is not False and arguments["p"])
    if "dropout_p" in arguments:
        return bool(arguments["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _has_channels_last(tensor: Any) -> bool:
    """Without a guard on any size that has a range."""
    return tensor.dim() > 3 and bool(statically_known_true(tensor.stride(1) == 1))


def refuse_opaque_types(node: Any) -> None:
    """Their bytes may be moved and reinterpreted, but not read as numbers or returned."""
    for own in node, *node.all_input_nodes:
        if (dtype := str(getattr(own.meta.get("val"), "dtype", ""))) in OPAQUE_TYPES and (
            operator_name(node.target).partition(".")[0] not in _ON_OPAQUE_TYPES
            or any(user.op == "output" for user in own.users)
        ):
            raise InputError(f"{dtype} is supported only on its way to _scaled_mm")


def implied_arguments(node: Any) -> dict[str, Json]:
    """What a builder needs beyond the schema's arguments."""
    name = operator_name(node.target).partition(".")[0]
    if "upsample_nearest" in name:
        return {"channels_last": _has_channels_last(node.args[0].meta["val"])}
    if name in ("_to_copy", "copy") and node.meta["val"].dtype == torch.float8_e4m3fn:
        # Older releases of PyTorch give NaN for what is too large.
        return {"saturates": not torch.tensor(1e4).to(torch.float8_e4m3fn).float().isnan().item()}
    if name not in _COMPARISONS and name != "searchsorted":
        return {}
    first, second = node.args[:2]
    if "number" in node.meta:  # Python compares two numbers at their full width.
        operands = [first.meta["val"], second.meta["val"]]
    else:
        operands = [number_of(a) if isinstance(a, torch.fx.Node) else a for a in node.args]
    plain = (a.node.pytype(1) if isinstance(a, torch.types.py_sym_types) else a for a in operands)
    return {"promoted": type_name(torch.result_type(*plain))}
