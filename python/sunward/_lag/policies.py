"""Finds a policy by what the user calls it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import sunward
from sunward._commands import find_function
from sunward._errors import Error, InputError

_ARRAYS = {"state": ("float32", (12,)), "image": ("uint8", (224, 224, 3))}


class Policy(NamedTuple):
    infer: Callable[[dict[str, Any]], Any]  # Gives the actions, or a dict that has them.
    sees: bool = False  # Whether its observations need an image, which is slow to draw.


def _artifact(folder: str) -> Policy:
    model = sunward.load(folder, threads=1)
    for name, dtype, shape in model.inputs:
        if _ARRAYS.get(name) != (dtype, shape[1:]) or shape[0] not in (1, None):
            raise InputError(
                f"a policy takes state (float32 of [1, 12]) or image (uint8 of [1, 224, 224, 3]), "
                f"and {folder!r} takes {name!r} ({dtype} of {list(shape)})"
            )
    names = [one.name for one in model.inputs]

    def infer(observation: dict[str, Any]) -> Any:
        outputs = model(*(observation[name][None] for name in names))
        return (outputs[0] if isinstance(outputs, tuple) else outputs)[0]

    return Policy(infer, "image" in names)


def _server(address: str) -> Policy:
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect

    from sunward._fleet import wire

    key = os.getenv("SUNWARD_API_KEY")
    headers = {"Authorization": f"Api-Key {key}"} if key else None

    def receive() -> dict[str, Any]:
        if isinstance(reply := connection.recv(timeout=300), str):
            raise Error(f"the policy at {address} says: {reply!r:.500}")
        return wire.unpack(reply)

    def infer(observation: dict[str, Any]) -> Any:
        try:
            connection.send(wire.pack(observation))
            reply = receive()
        except (OSError, WebSocketException) as error:
            raise Error(f"lost the policy at {address}: {error}") from None
        # Latency is virtual here, so a real miss is no outcome of the policy.
        if reply.get("fallback"):
            raise Error(f"the server at {address} missed a deadline; lengthen it, and run again")
        return reply

    try:
        connection = connect(address, compression=None, additional_headers=headers, proxy=None)
        inputs = receive().get("inputs")
    except (OSError, WebSocketException) as error:
        raise InputError(f"cannot reach the policy at {address}: {error}") from None
    return Policy(infer, not isinstance(inputs, dict) or "image" in inputs)


def _function(source: str) -> Policy:
    function = find_function(source, Path())

    def infer(observation: dict[str, Any]) -> Any:
        try:
            return function(observation)
        except Exception as error:
            raise InputError(f"the policy {source!r} raised {error!r}") from None

    return Policy(infer, getattr(function, "sees", True))


def find_policy(name: str) -> Policy:
    if name == "expert":
        from sunward._lag.expert import expert

        return Policy(expert)
    if name.startswith(("ws://", "wss://")):
        return _server(name)
    if Path(name).is_dir():
        return _artifact(name)
    if ".py:" in name:
        return _function(name)
    raise InputError(
        f"the policy {name!r} is not `expert`, an artifact's folder, a ws:// address or "
        "file.py:function; `sunward lag clone` makes artifacts"
    )
