"""One server of a fleet: it loads its models, and runs one batch at a time."""

import signal
import socket
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np

from sunward._errors import Error, InputError
from sunward._fleet import core, wire
from sunward._fleet.backends import Backend, load_backend

LENGTH = struct.Struct("<Q")  # Of each message between a local worker and the front.


class Worker:
    """Both calls give a message, which has `error` if they fail."""

    def __init__(self) -> None:
        self._backends: dict[int, Backend] = {}

    def handle(self, message: bytes) -> bytes:
        order = wire.unpack(message)
        try:
            return wire.pack(self._load(**order["load"]) if "load" in order else self._run(**order))
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else repr(error)
            return wire.pack({"error": cause, "kind": type(error).__name__})

    def _load(self, text: bytes, folder: str, group: int, model: int) -> dict[str, Any]:
        fleet = core.parse_fleet(text)
        own = self._backends[model] = load_backend(
            fleet.models[model], fleet.servers[group], Path(folder)
        )
        return {"inputs": own.inputs, "most_batch": own.most_batch}

    def _run(self, model: int, requests: list[dict[str, Any]]) -> dict[str, Any]:
        run, inputs, _ = self._backends[model]
        columns = {name: [own[name] for own in requests] for name in inputs}
        outputs = run(
            {
                name: own if inputs[name]["dtype"] == "str" else np.array(own)
                for name, own in columns.items()
            }
        )
        named = outputs if isinstance(outputs, dict) else {"output": outputs}
        for name, own in named.items():
            rows = (len(own),) if isinstance(own, list) else getattr(own, "shape", ())[:1]
            if not isinstance(own, list | np.ndarray) or rows != (len(requests),):
                raise InputError(
                    f"its output {name!r} must be an array with a row for each request"
                )
        return {
            "answers": [
                {name: own[row] for name, own in named.items()} for row in range(len(requests))
            ]
        }


def main() -> None:
    """It ends when the front closes the socket, so signals to the whole group are the front's."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    worker = Worker()
    with socket.socket(fileno=int(sys.argv[1])) as front, front.makefile("rb") as incoming:
        try:
            while header := incoming.read(LENGTH.size):
                reply = worker.handle(incoming.read(LENGTH.unpack(header)[0]))
                front.sendall(LENGTH.pack(len(reply)) + reply)
        except ConnectionError:
            return


if __name__ == "__main__":
    main()
