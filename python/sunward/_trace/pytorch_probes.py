"""Finds whether a model sees more of its arguments than their values."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from sunward._layouts import copy_of
from sunward._trace.pytorch_effects import Provenance
from sunward._trace.pytorch_module import OnTensors, split
from sunward._trace.pytorch_state import like
from sunward._trace.structure import Flat


def _is_dict(value: Any) -> bool:
    return isinstance(value, dict)


def _rotated(tree: Any) -> Any:
    """With every item of every dict in another place."""
    if not _is_dict(tree):
        return pytree.tree_map(lambda x: _rotated(x) if _is_dict(x) else x, tree, is_leaf=_is_dict)
    items = [(key, _rotated(value)) for key, value in tree.items()]
    turned = tree.copy()
    turned.clear()
    turned.update(items[1:] + items[:1])
    return turned


def _outcome(
    module: OnTensors, inputs: Callable[[Provenance], Sequence[Any]], change: Any = lambda x: x
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The results and new states by name, and what each was computed from."""
    runner, provenance = module.runner, Provenance()
    holdings, written = runner.holdings, {*runner.plan.written, *runner.plan.replaced}
    lent = {
        key: provenance.add_source(like(x, copy_of(x) if key in written else x.detach()), key, 0)
        for key, x in holdings.owned().items()
    }
    with holdings.lent(lent):
        call = runner.arguments.with_arrays(inputs(provenance))
        call.arguments = {name: change(value) for name, value in call.arguments.items()}
        with torch.random.fork_rng(devices=[]), provenance:
            outputs = module.model(*call.args, **call.kwargs)
        states = {key: holdings.now(key) for key in written if isinstance(key, str)}
    flat = Flat({"outputs": outputs, "states": states}, split)
    digests = {name: provenance.digest(y) for name, y in {**flat.arrays, **flat.others}.items()}
    return flat.arrays, digests


def heeds_order(module: OnTensors, tensors: Sequence[Any]) -> bool:
    """As `torch.cat(list(batch.values()))` does."""
    arguments = module.runner.arguments
    named = arguments.with_arrays(tensors).arguments
    if Flat({k: _rotated(v) for k, v in named.items()}, split).names == Flat(named, split).names:
        return False

    def inputs(provenance: Provenance) -> list[Any]:
        return [provenance.add_source(copy_of(x), str(i), 0) for i, x in enumerate(tensors)]

    try:
        return _outcome(module, inputs)[1] != _outcome(module, inputs, _rotated)[1]
    except Exception:
        return True


def heeds_identity(module: OnTensors, tensors: Sequence[Any]) -> bool:
    """As `if query is key` may. PyTorch's attention asks that, and gives the same either way."""
    forms = [
        i if i in module.runner.plan.written else (x.dtype, x.shape) for i, x in enumerate(tensors)
    ]
    if len(set(forms)) == len(forms):
        return False
    firsts = list(map(forms.index, forms))
    # An example of zeros would hide a difference.
    values = [
        torch.rand_like(x, dtype=torch.float32).to(x.dtype) if x.is_floating_point() else x
        for x in tensors
    ]

    def apart(provenance: Provenance) -> list[Any]:
        return [provenance.add_source(copy_of(values[i]), str(i), 0) for i in firsts]

    def shared(provenance: Provenance) -> list[Any]:
        copies = apart(provenance)
        return [copies[i] for i in firsts]

    try:
        expected, digests = _outcome(module, apart)
    except Exception:
        return False  # The model refuses equal inputs anyway.
    try:
        found, other_digests = _outcome(module, shared)
        if digests != other_digests:
            is_short = any(x.is_floating_point() and x.itemsize < 4 for x in found.values())
            near = 0.03 if is_short else 1e-4
            torch.testing.assert_close(found, expected, rtol=near, atol=near, equal_nan=True)
    except Exception:
        return True
    return False
