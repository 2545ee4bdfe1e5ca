"""Draws a scene in a process of its own.

The software renderer brings its own LLVM, which crashes a process that also loads PyTorch's.
"""

import os
import signal
import subprocess
import sys
from typing import Any

import numpy as np

from sunward._errors import Error

SHAPE = 224, 224, 3


def _changing(model: Any, data: Any) -> list[Any]:
    """All that differs between two images of a scene."""
    return [data.qpos, model.geom_pos, model.geom_size]


class Camera:
    def __init__(self, scene: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, scene],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"MUJOCO_GL": "osmesa"} | os.environ,  # That needs no display and no GPU.
        )

    def image(self, model: Any, data: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pixels, size = bytearray(), int(np.prod(SHAPE))
        try:
            self._process.stdin.write(b"".join(own.tobytes() for own in _changing(model, data)))
            while len(pixels) < size and (more := self._process.stdout.read(size - len(pixels))):
                pixels += more
            return np.frombuffer(pixels, np.uint8).reshape(SHAPE)
        except (OSError, ValueError):
            raise Error("cannot draw the scene; install libosmesa6, or set MUJOCO_GL=egl") from None


def _draw_until_the_input_ends(scene: str) -> None:
    import mujoco

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    model = mujoco.MjModel.from_xml_string(scene)
    data, renderer = mujoco.MjData(model), mujoco.Renderer(model, *SHAPE[:2])
    while all(sys.stdin.buffer.readinto(own) for own in _changing(model, data)):  # type: ignore[union-attr]
        mujoco.mj_forward(model, data)
        renderer.update_scene(data, "front")
        sys.stdout.buffer.write(renderer.render().tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _draw_until_the_input_ends(sys.argv[1])
