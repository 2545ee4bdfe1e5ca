"""What a PyTorch module changes in itself during a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sunward._arrays import is_torch
from sunward._errors import InputError


def assign_in_place(replaced: list[tuple[Any, str, Any]]) -> None:
    """Export forgets `self.state = new`, but follows `self.state.copy_(new)`."""
    values = []
    for module, name, old in replaced:
        new = module._buffers.get(name)
        if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"the model gives its state {name!r} another shape or type; keep both the same"
            )
        values.append(new.clone())
    for (module, name, old), new in zip(replaced, values, strict=True):
        module._buffers[name] = old.copy_(new)


@contextmanager
def attributes_as_buffers(root: Any) -> Iterator[None]:
    """Export follows state only in buffers. Afterwards every module has its old tensors again."""
    saved = [
        (m, dict(m._buffers), {k: v for k, v in vars(m).items() if is_torch(v)})
        for m in root.modules()
    ]
    for module, _, plain in saved:
        for name in plain:
            module._buffers[name] = vars(module).pop(name)
    try:
        yield
    finally:
        for module, buffers, plain in saved:
            module._buffers.clear()
            module._buffers.update(buffers)
            vars(module).update(plain)
