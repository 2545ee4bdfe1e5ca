"""Writes a checkpoint's dense state as safetensors, or for torch.distributed.checkpoint."""

import os
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from sunward import _core
from sunward._checkpoint import pieces
from sunward._checkpoint.pieces import Reader, Tensor
from sunward._checkpoint.state import MOMENT, WEIGHT
from sunward._checkpoint.survey import Survey
from sunward._checkpoint.trees import Decoder, type_named
from sunward._errors import Error, InputError
from sunward._serve import need

FORMATS = "safetensors", "dcp"


class _Rank:
    """One rank's state, by the names of its parameters."""

    def __init__(self, snapshot: _core.Snapshot, with_optimizer: bool) -> None:
        self._reader = reader = Reader(snapshot)
        self.description, manifest = reader.document("description"), reader.document("manifest")
        decode = Decoder(reader)
        self._shared: dict[str, Tensor] = {}
        tensors = decode(manifest["buffers"]) | decode(manifest["untrained"])
        for name in self.description["parameters"].keys() - tensors.keys():
            tensors[name] = self._room(WEIGHT + name, name)
        self.model = {key: tensors[name] for key, name in self.description["keys"].items()}
        self.state = self._optimizer_state(manifest, decode) if with_optimizer else {}
        members, settings = self.description["groups"], decode(manifest["settings"])
        self.groups = [
            own | {"params": names} for own, names in zip(settings, members, strict=True)
        ]
        self.extra = decode(manifest["extra"])
        for piece in reader.pieces:
            if piece[0] in self._shared:
                pieces.load(piece, self._shared[piece[0]])

    def _room(self, piece: str, name: str, dtype: str | None = None) -> Tensor:
        like = self.description["parameters"][name]
        room = torch.empty(like["shape"], dtype=type_named(dtype or like["type"]), device="cpu")
        self._shared[piece] = room.as_strided(like["shape"], like["strides"] or room.stride())
        return self._shared[piece]

    def _optimizer_state(self, manifest: dict[str, Any], decode: Decoder) -> dict[str, Any]:
        if "optimizer" in manifest:
            names = [name for group in self.description["groups"] for name in group]
            return {names[at]: own for at, own in decode(manifest["optimizer"])["state"].items()}
        return {
            name: {
                key: self._room(f"{MOMENT}{name}/{key}", name, node[1])
                if isinstance(node, list) and node[0] == "moment"
                else decode(node)
                for key, node in state.items()
            }
            for name, state in manifest["state"].items()
        }

    def shard_of(self, key: str) -> int | None:
        name = self.description["keys"].get(key, key)
        shard: int | None = self.description["parameters"].get(name, {}).get("shard")
        return shard


def _is_same(a: Tensor, b: Tensor) -> bool:
    as_bytes = [own.contiguous().view(-1).view(torch.uint8) for own in (a, b)]
    return a.shape == b.shape and bool(torch.equal(*as_bytes))


def _names_clash(ranks: list[_Rank]) -> bool:
    """As when each stage numbers its layers from 0. Buffers may differ among replicas."""
    seen: dict[tuple[str, int | None], Tensor] = {}
    for rank in ranks:
        for key, name in rank.description["keys"].items():
            own = rank.model[key]
            if name in rank.description["parameters"] and own.numel():  # noqa: SIM102
                if not _is_same(seen.setdefault((key, rank.shard_of(key)), own), own):
                    return True
    return False


def _joined(owners: list[tuple[int | None, Any]]) -> Any:
    """One value from those of several ranks, each with its place among the shards."""
    shard, first = owners[0]
    if shard is None or not torch.is_tensor(first) or first.ndim == 0:
        return first
    shards = {place or 0: own for place, own in owners if len(own)}
    return torch.cat([shards[place] for place in sorted(shards)] or [first])


def _whole(name: str) -> str:
    """Spread experts are named by their range, which the joined tensor does not have."""
    return re.sub(r"(gate_up_proj|down_proj)_\d+_to_\d+$", r"\1", name)


def _merged(ranks: list[_Rank]) -> dict[str, Any]:
    has_prefix = _names_clash(ranks)
    if has_prefix:
        warnings.warn(
            "ranks have different weights of one name, so names start with rankN.", stacklevel=3
        )
    weights: dict[str, list[Any]] = {}
    moments: dict[str, dict[str, list[Any]]] = {}
    groups: list[dict[str, Any]] = []
    for number, rank in enumerate(ranks):
        prefix = f"rank{number}." if has_prefix else ""
        for key, own in rank.model.items():
            weights.setdefault(prefix + _whole(key), []).append((rank.shard_of(key), own))
        for name, state in rank.state.items():
            for key, own in state.items():
                moments.setdefault(prefix + _whole(name), {}).setdefault(key, []).append(
                    (rank.shard_of(name), own)
                )
        known = {name for group in groups for name in group["params"]}
        for group in rank.groups:
            members = [prefix + _whole(name) for name in group["params"]]
            if names := [name for name in members if name not in known]:
                groups.append(group | {"params": names})
    state = {
        name: {key: _joined(all_) for key, all_ in own.items()} for name, own in moments.items()
    }
    return {
        "model": {key: _joined(owners) for key, owners in weights.items()},
        "optimizer": {"state": state, "param_groups": groups},
        "extra": ranks[0].extra,
    }


def _write_safetensors(state: dict[str, Any], path: Path) -> None:
    tensors, seen = {}, set()
    for key, own in state["model"].items():  # The format has no tied tensors.
        tensors[key] = own.clone() if id(own) in seen else own
        seen.add(id(own))
    contiguous = {key: own.contiguous() for key, own in tensors.items()}
    metadata = {"format": "pt", "step": str(state["step"])}
    library = need("safetensors.torch", "checkpoint")
    try:
        library.save_file(contiguous, path, metadata)
    except need("safetensors", "checkpoint").SafetensorError as error:
        raise OSError(str(error)) from error


def _write_dcp(state: dict[str, Any], path: Path) -> None:
    library = need("torch.distributed.checkpoint", "checkpoint")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        try:
            library.save(state, checkpoint_id=path, no_dist=True)
        except library.CheckpointException as error:
            raise OSError(str(next(iter(error.failures.values()))[0])) from error


def export(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    format: str | None = None,
    step: int | None = None,
) -> int:
    """Writes the latest step's state, or `step`'s, and gives that step. It overwrites nothing.

    `format` is "safetensors", for the model's weights, or "dcp", for those and the optimizer's
    state. By default it is the first if `output` ends with that word.
    """
    path = Path(output).expanduser()
    if format is None and path.suffix.lower() in (".pt", ".pth", ".bin", ".ckpt"):
        raise InputError(
            f"{path} names a pickle; end it in .safetensors, or ask for the format dcp"
        )
    format = (format or ("safetensors" if path.suffix.lower() == ".safetensors" else "dcp")).lower()
    if format not in FORMATS:
        raise InputError(f"format must be safetensors or dcp, and not {format!r}")
    if os.path.lexists(path):
        raise InputError(f"{path} exists already; remove it, or choose another name")
    snapshots = Survey(Path(folder).expanduser(), verifies=True).dense_snapshots(step)
    ranks = [_Rank(snapshot, with_optimizer=format == "dcp") for snapshot in snapshots]
    state = _merged(ranks) | {"step": snapshots[0].step}
    try:
        staging = Path(tempfile.mkdtemp(prefix=".export", dir=path.absolute().parent))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        (_write_dcp if format == "dcp" else _write_safetensors)(state, staging / "output")
        (staging / "output").rename(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return snapshots[0].step
