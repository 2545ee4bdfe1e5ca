"""The front's hold on a worker, which is a child process or a replica of Ray Serve."""

import asyncio
import os
import socket
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Protocol

from sunward._errors import InputError
from sunward._fleet import core
from sunward._fleet.worker import LENGTH, Worker
from sunward._serve import need


class LostError(Exception):
    """The worker has died."""


class Link(Protocol):
    pid: int

    async def start(self) -> None: ...
    def call(self, message: bytes) -> Awaitable[bytes]:
        """The message leaves at once, and not when its reply is awaited."""

    async def ended(self) -> None: ...
    async def stop(self) -> None: ...


class LocalLink:
    def __init__(self, gpu: int | None) -> None:
        self.pid, self._env = 0, dict(os.environ)
        self._process: asyncio.subprocess.Process | None = None
        if gpu is not None:
            visible = os.getenv("CUDA_VISIBLE_DEVICES")
            self._env["CUDA_VISIBLE_DEVICES"] = (
                [*visible.split(","), ""][min(gpu, visible.count(",") + 1)] if visible else str(gpu)
            )

    async def start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = sys.executable, "-P", "-m", "sunward._fleet.worker", str(theirs.fileno())
            # What a model prints must not mix with the command's results.
            self._process = await asyncio.create_subprocess_exec(
                *command, pass_fds=[theirs.fileno()], stdout=sys.stderr, env=self._env
            )
        self.pid = self._process.pid
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=1 << 20)

    def call(self, message: bytes) -> Awaitable[bytes]:
        self._writer.write(LENGTH.pack(len(message)) + message)
        return self._reply()

    async def _reply(self) -> bytes:
        try:
            return await self._reader.readexactly(
                LENGTH.unpack(await self._reader.readexactly(LENGTH.size))[0]
            )
        except (EOFError, OSError):
            raise LostError from None

    async def ended(self) -> None:
        assert self._process
        await self._process.wait()

    async def stop(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError):
                process.kill()
            self._writer.close()
            await process.wait()


class Replica(Worker):
    """Ray replaces a replica that dies, and the new one has no models. Its id shows that."""

    def identity(self) -> int:
        return os.getpid()

    def handle_as(self, identity: int, message: bytes) -> bytes | None:
        return self.handle(message) if identity == os.getpid() else None

    async def live_as(self, identity: int) -> None:
        if identity == os.getpid():
            await asyncio.Future()


class RayLink:
    def __init__(self, name: str, servers: core.Servers) -> None:
        self.pid, self._name, self._servers = 0, name, servers
        self._serve: Any = need("ray.serve", "replicas")

    async def start(self) -> None:
        needs = {"num_cpus": self._servers.threads, "num_gpus": int(self._servers.device == "cuda")}
        quiet = {"enable_access_log": False, "log_level": "WARNING"}
        deployment = self._serve.deployment(
            Replica, ray_actor_options=needs, logging_config=quiet, graceful_shutdown_timeout_s=1
        )
        self._handle = await asyncio.to_thread(
            self._serve.run, deployment.bind(), name=self._name, route_prefix=None
        )
        self.pid = await self._handle.identity.remote()

    def call(self, message: bytes) -> Awaitable[bytes]:
        return self._reply(self._handle.handle_as.remote(self.pid, message))

    async def _reply(self, response: Awaitable[bytes | None]) -> bytes:
        try:
            reply = await response
        except Exception:
            raise LostError from None
        if reply is None:
            raise LostError
        return reply

    async def ended(self) -> None:
        """Ray tells of a replica's death only by failing its calls, so one is kept open."""
        response = self._handle.live_as.remote(self.pid)
        try:
            with suppress(Exception):
                await response
        finally:
            response.cancel()

    async def stop(self) -> None:
        await asyncio.to_thread(self._serve.delete, self._name)


def links_for(fleet: core.Fleet, groups: list[int], ray: str | None) -> list[Link]:
    """One for each of `groups`, which are places among the fleet's servers."""
    if ray is None:
        on_gpu = [fleet.servers[group].device == "cuda" for group in groups]
        return [LocalLink(sum(on_gpu[:place]) if own else None) for place, own in enumerate(on_gpu)]
    serve, cluster = need("ray.serve", "replicas"), need("ray", "replicas")
    try:
        cluster.init(ray, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {ray!r}: {error}") from None
    serve.start(proxy_location="Disabled")  # Robots speak only to the front.
    stem = f"sunward-{os.urandom(4).hex()}"
    return [RayLink(f"{stem}-{place}", fleet.servers[group]) for place, group in enumerate(groups)]
