"""Takes the training state apart into a snapshot's parts, and puts it together again.

Trained weights and their moments are saved in shares, over a window. Everything else is in each
snapshot's manifest, so a replay has only those two to reproduce.
"""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from sunward._checkpoint import extras, layout, pieces
from sunward._checkpoint.pieces import WITNESS, Part, Reader, Tensor, local
from sunward._checkpoint.trees import Decoder, Encoder, type_name, type_named

WEIGHT, MOMENT = "weight/", "moment/"
# A smaller tensor is saved again, since that is as quick as seeing that it has not changed.
_LEAST_REPEATED_BYTES = 64 << 10


@dataclass
class Trained:
    """A parameter that the optimizer updates."""

    name: str
    parameter: Tensor
    moments: dict[str, Tensor]
    is_master: bool  # The model computes with a short copy of it, and never reads it.

    def tensors(self) -> dict[str, Tensor]:
        moments = {f"{MOMENT}{self.name}/{key}": local(own) for key, own in self.moments.items()}
        return {WEIGHT + self.name: local(self.parameter)} | moments


def _is_moment(value: Any, parameter: Tensor) -> bool:
    if not isinstance(value, torch.Tensor) or value.ndim == 0 or value.is_sparse:
        return False
    own, weight = local(value), local(parameter)
    return bool(own.shape == weight.shape and own.stride() == weight.stride())


def _has_extra_state(module: Any) -> bool:
    return type(module).get_extra_state is not nn.Module.get_extra_state


class TrainingState:
    def __init__(self, model: Any, optimizer: Any, extra: dict[str, Any]) -> None:
        self.model, self.optimizer = layout.unwrapped(model), optimizer
        self.extras = extras.Extras(dict(extra))
        self.is_elementwise = layout.is_elementwise(optimizer)
        self.trained: list[Trained] = []
        self.untrained: dict[str, Tensor] = {}
        self._modules: dict[str, Any] = {}
        self._surveyed: dict[str, Tensor] = {}
        self._ever_trained: set[str] = set()
        self._saved: dict[str, tuple[int, int]] = {}  # In this window: a size and a fingerprint.
        self._described: tuple[Any, Part] | None = None
        self.description = layout.describe(self.model, optimizer, self.extra)
        devices = {own.device for own in self._named().values()}
        self._gpus = sorted((own for own in devices if own.type != "cpu"), key=str)

    @property
    def extra(self) -> dict[str, Any]:
        return self.extras.given

    def add_extras(self, more: dict[str, Any]) -> None:
        """What `extra` holds now counts as being in its place."""
        self.extras = extras.Extras(self.extra | more)

    def _named(self) -> dict[str, Tensor]:
        return layout.named_parameters(dict(self.model.named_modules()), self.optimizer)

    def survey(self) -> None:
        """Finds the tensors again, since optimizers make theirs late and users unfreeze others."""
        self._modules = dict(self.model.named_modules())
        named = self._surveyed = layout.named_parameters(self._modules, self.optimizer)
        updated = {id(own) for group in self.optimizer.param_groups for own in group["params"]}
        copies = {
            own.shape
            for own in named.values()
            if id(own) not in updated and own.requires_grad and own.itemsize == 2
        }
        self.trained, self.untrained = [], {}
        for name, own in named.items():
            state = self.optimizer.state.get(own, {}) if self.is_elementwise else {}
            if id(own) in updated and (own.requires_grad or state or name in self._ever_trained):
                moments = {key: value for key, value in state.items() if _is_moment(value, own)}
                is_master = name.startswith(layout.OUTSIDE) and own.shape in copies
                self.trained.append(Trained(name, own, moments, is_master))
                self._ever_trained.add(name)
            else:
                self.untrained[name] = own

    # Saving.

    def check_savable(self) -> None:
        """So that a value that cannot be saved is refused before any training."""
        self.survey()
        self._manifest(Encoder(), has_pending_gradients=False)
        self._ever_trained.clear()

    def settings(self) -> Any:
        """The learning rates, and the optimizer's other options."""
        groups = self.optimizer.param_groups
        return [{key: own for key, own in group.items() if key != "params"} for group in groups]

    def _optimizer_state(self, encode: Encoder) -> dict[str, Any]:
        if not self.is_elementwise:
            return {"optimizer": encode(self.optimizer.state_dict(), "optimizer")}
        rest = {}
        for own in self.trained:
            if state := self.optimizer.state.get(own.parameter):
                rest[own.name] = {
                    key: ["moment", type_name(value.dtype)]
                    if key in own.moments
                    else encode(value, f"optimizer/{own.name}/{key}")
                    for key, value in state.items()
                }
        return {"state": rest}

    def _gradients(self, named: dict[str, Tensor], are_pending: bool) -> dict[str, Tensor | None]:
        """One that an update has used matters only by not being None, which an optimizer skips.

        Those of other parameters can pile up for ever, and still count in a clipped norm.
        """
        return {
            name: own.grad if are_pending or name in self.untrained or own.grad.is_sparse else None
            for name, own in named.items()
            if own.grad is not None
        }

    def _manifest(self, encode: Encoder, has_pending_gradients: bool) -> dict[str, Any]:
        named, modules = self._surveyed, self._modules
        buffers = {
            f"{path}.{name}".removeprefix("."): buffer
            for path, module in modules.items()
            for name, buffer in module._buffers.items()
        }
        values = {
            "untrained": self.untrained,
            "buffers": buffers,
            "gradients": self._gradients(named, has_pending_gradients),
            "modules": {
                path: own.get_extra_state()
                for path, own in modules.items()
                if _has_extra_state(own)
            },
            "settings": self.settings(),
            "extra": self.extras.state(),
            "extra_details": self.extras.details(),
            "random": extras.random_state(self._gpus),
        }
        return {
            **{key: encode(value, key) for key, value in values.items()},
            **self._optimizer_state(encode),
            "has_pending_gradients": has_pending_gradients,
            "frozen": [name for name, own in named.items() if not own.requires_grad],
            "evaluating": [path for path, own in modules.items() if not own.training],
        }

    def _is_repeated(self, name: str, tensor: Tensor) -> bool:
        if tensor.nbytes < _LEAST_REPEATED_BYTES or name.startswith("gradients/"):
            self._saved.pop(name, None)
            return False
        now = tensor.nbytes, pieces.fingerprint(tensor, 0, tensor.numel())
        before, self._saved[name] = self._saved.get(name), now
        return before == now

    def description_part(self) -> Part:
        named = self._surveyed
        key = (
            [(name, own.shape, own.dtype, local(own).stride()) for name, own in named.items()],
            [len(group["params"]) for group in self.optimizer.param_groups],
            [*self.extra],
        )
        if not self._described or self._described[0] != key:
            self.description = layout.describe(self.model, self.optimizer, self.extra)
            self._described = key, pieces.text_part("description", json.dumps(self.description))
        return self._described[1]

    def capture(
        self, starts_window: bool, has_pending_gradients: bool
    ) -> tuple[dict[str, Any], list[Part]]:
        """The manifest, and those of its tensors that this window does not have yet."""
        if starts_window:
            self._saved.clear()
        encode = Encoder()
        manifest = self._manifest(encode, has_pending_gradients)
        manifest["tensors"] = [*encode.tensors]
        fresh = [own for own in encode.tensors.items() if not self._is_repeated(*own)]
        return manifest, [self.description_part(), *(pieces.whole(*own) for own in fresh)]

    # Restoring.

    def _shared_tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, parameter in self._named().items():
            state = self.optimizer.state.get(parameter, {}) if self.is_elementwise else {}
            moments = {key: own for key, own in state.items() if _is_moment(own, parameter)}
            tensors |= Trained(name, parameter, moments, False).tensors()
        return tensors

    def difference(self, reader: Reader, is_whole: bool) -> str | None:
        """The first tensor that is not as it was. Unless all `is_whole`, only witnesses tell."""
        tensors = self._shared_tensors()
        for piece in reader.pieces:
            name, _, _, encoding, *_ = piece
            is_telling = name.startswith((WEIGHT, MOMENT)) and (is_whole or encoding == WITNESS)
            if is_telling and not (name in tensors and pieces.matches(piece, tensors[name])):
                return name.partition("/")[2]
        return None

    def load_shares(self, reader: Reader) -> None:
        tensors = self._shared_tensors()
        for piece in reader.pieces:
            if piece[0].startswith((WEIGHT, MOMENT)) and piece[3] != WITNESS:
                pieces.load(piece, tensors[piece[0]])

    def load_manifest(self, reader: Reader, manifest: dict[str, Any]) -> None:
        named = self._named()
        view, own = Decoder(reader), Decoder(reader, (self._gpus or [torch.device("cpu")])[0])
        for name, value in view(manifest["untrained"]).items():
            pieces.plain(named[name]).copy_(value)
        frozen, evaluating = set(manifest["frozen"]), set(manifest["evaluating"])
        gradients = view(manifest["gradients"])
        for name, parameter in named.items():
            parameter.requires_grad_(name not in frozen)
            pieces.load_gradient(parameter, name in gradients, gradients.get(name))
        for path, module in self.model.named_modules():
            module.training = path not in evaluating
        self._load_buffers(own(manifest["buffers"]))
        for path, value in own(manifest["modules"]).items():
            self.model.get_submodule(path).set_extra_state(value)
        self._load_groups(
            reader.document("description")["groups"], own(manifest["settings"]), named
        )
        if "optimizer" in manifest:
            self._load_other_optimizer(own(manifest["optimizer"]))
        else:
            self._load_optimizer(manifest["state"], named, own)
        self.extras.restore(own(manifest["extra"]), own(manifest.get("extra_details")) or {})
        extras.restore_random(own(manifest["random"]), self._gpus)

    def _load_buffers(self, stored: dict[str, Tensor | None]) -> None:
        for path, value in stored.items():
            owner, _, name = path.rpartition(".")
            buffers = self.model.get_submodule(owner)._buffers
            old = buffers.get(name)
            if (
                old is None
                or value is None
                or (local(old).shape, old.dtype) != (value.shape, value.dtype)
            ):
                buffers[name] = value
            elif not old.is_sparse and 0 not in old.stride() and not old.is_inference():
                pieces.plain(old).copy_(value)  # Others may hold it too.
            else:
                buffers[name] = value

    def _load_groups(
        self, members: list[list[str]], settings: Any, named: dict[str, Tensor]
    ) -> None:
        groups = self.optimizer.param_groups
        del groups[len(members) :]
        groups += [{"params": [named[name] for name in own]} for own in members[len(groups) :]]
        for group, stored in zip(groups, settings, strict=True):
            group.update(stored)

    def _load_optimizer(
        self, stored: dict[str, Any], named: dict[str, Tensor], decode: Decoder
    ) -> None:
        for name, parameter in named.items():
            old = self.optimizer.state.pop(parameter, {})
            for key, node in stored.get(name, {}).items():
                if not (isinstance(node, list) and node[0] == "moment"):
                    value = decode(node)
                elif not _is_moment(value := old.get(key), parameter):
                    value = torch.zeros_like(parameter, dtype=type_named(node[1]))
                self.optimizer.state[parameter][key] = value

    def _load_other_optimizer(self, stored: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(stored)
        # That casts the state to its parameter's type, which would round a wider one.
        parameters = [own for group in self.optimizer.param_groups for own in group["params"]]
        for index, parameter in enumerate(parameters):
            loaded = self.optimizer.state.get(parameter, {})
            for key, value in stored.get("state", {}).get(index, {}).items():
                if (
                    torch.is_tensor(value)
                    and torch.is_tensor(loaded.get(key))
                    and loaded[key].dtype != value.dtype
                ):
                    loaded[key] = value
