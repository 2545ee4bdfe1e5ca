"""A site's folder: its tools file, their bodies, and the tools that were recorded."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sunward._agent.actions import check_steps
from sunward._agent.core import Toolset
from sunward._agent.secrets import Secrets
from sunward._commands import load_module, read_bytes
from sunward._errors import InputError

Body = Callable[..., Awaitable[Any]]

LARGEST_FILE = 4 << 20
RECORDED_VERSION = 1


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, own in zip(keys, [*entries, None], strict=False) if key != own)
        raise ValueError(f"the key {repeated!r} is given twice")
    return entries


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it has {name}")


def read_json(file: Path) -> Any:
    try:
        return json.loads(
            read_bytes(file, LARGEST_FILE),
            object_pairs_hook=_without_repeats,
            parse_constant=_refuse_constant,
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{str(file)!r} is not JSON: {error}") from None


def origin_of(url: str) -> str:
    """With its port, so that two spellings of one origin are equal."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        host = ""
    # The origins go into the browser's rules, in which other marks have meanings.
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*|[0-9a-f:]+", host) or parts.scheme not in (
        "http",
        "https",
    ):
        raise InputError(f"{url!r} is no http or https address of one host")
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def spelling_of(name: str) -> str:
    """As a plan and a body write a tool's or a parameter's name."""
    return re.sub("[-.]", "_", name)


def toolset_of(content: Any, file: Path) -> Toolset:
    try:
        return Toolset(json.dumps(content))
    except InputError as error:
        raise InputError(f"{str(file)!r}: {error}") from None


class Site:
    """Reading it runs none of its code. `path` is its folder, or a tools file alone."""

    def __init__(self, path: Path, url: str | None = None) -> None:
        self.folder = path if path.is_dir() else None
        self.file = path / "tools.json" if self.folder else path
        content = read_json(self.file)
        self.content: dict[str, Any] = content if isinstance(content, dict) else {"tools": content}
        self.servers: list[dict[str, Any]] = self._list("servers", dict) if self.folder else []
        if self.servers:
            self.content.setdefault("tools", [])
        else:
            toolset_of(self.content, self.file)
        self.content["tools"] = self._list("tools", dict)
        self.url = url or self.content.get("url")
        if not isinstance(self.url, str | None):
            raise InputError(f"{str(self.file)!r}: url must be text")
        own = [self.url] if self.url else []
        self.origins = [origin_of(one) for one in own + self._list("origins", str)]
        self.secrets = Secrets(self._list("secrets", str))
        self.steps: dict[str, list[dict[str, Any]]] = {}
        for file in sorted(path.glob("recorded/*.json")):
            self._add_recorded(file)
        self.bodies: dict[str, Body] = {}
        self.read_state: Body | None = None

    @property
    def entries(self) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = self.content["tools"]
        return entries

    def toolset(self) -> Toolset:
        return toolset_of(self.content, self.file)

    def hint(self, tool: str, name: str) -> bool:
        entry = next(entry for entry in self.entries if entry["name"] == tool)
        return bool((entry.get("annotations") or {}).get(name))

    def _list(self, key: str, kind: type) -> list[Any]:
        for other in self.content:
            if other != key and other.lower().rstrip("s") == key.rstrip("s"):
                raise InputError(f"{str(self.file)!r}: {other!r} must be spelt {key}")
        items = self.content.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
            wanted = "objects" if kind is dict else "strings"
            raise InputError(f"{str(self.file)!r}: {key} must be a list of {wanted}")
        return items

    def _add_recorded(self, file: Path) -> None:
        entry = read_json(file)
        toolset_of([entry], file)
        if entry.get("version") != RECORDED_VERSION:
            raise InputError(
                f"{str(file)!r}: this release reads recorded tools of version {RECORDED_VERSION}"
            )
        try:
            check_steps(entry.get("steps"), (entry.get("inputSchema") or {}).get("properties", {}))
        except InputError as error:
            raise InputError(f"{str(file)!r}: {error}") from None
        self.steps[entry["name"]] = entry["steps"]
        self.entries.append(entry)

    def add_served(self, entry: dict[str, Any]) -> None:
        """An entry of the same name in the tools file adds to it, such as its conditions."""
        # A tool from elsewhere is destructive unless it says otherwise, as MCP has it.
        hints = {"destructiveHint": True} | entry.get("annotations", {})
        own = next((own for own in self.entries if own.get("name") == entry["name"]), None)
        if own is None:
            self.entries.append(own := {})
        own.update(entry | own | {"annotations": hints | own.get("annotations", {})})

    def load_bodies(self, served: set[str]) -> None:
        """It runs tools.py."""
        if self.folder is None:
            raise InputError(f"to run a plan, {str(self.file)!r} must be a site's folder")
        self.secrets.expect_maskable()
        file = self.folder / "tools.py"
        module = load_module(file) if file.exists() else None
        names = [entry["name"] for entry in self.entries]
        for name in (name for name in names if name not in served and name not in self.steps):
            body = getattr(module, spelling_of(name), None)
            if not inspect.iscoroutinefunction(body):
                raise InputError(
                    f"the tool {name!r} needs `async def {name}(page, ...)` in {str(file)!r}"
                )
            self.bodies[name] = body
        self.read_state = getattr(module, "read_state", None)
        if self.read_state and not inspect.iscoroutinefunction(self.read_state):
            raise InputError(f"read_state in {str(file)!r} must be an `async def`")
        if not self.url and (self.bodies or self.steps or not served):
            raise InputError(
                f"{str(self.file)!r} needs the url of the site's first page, or give --url"
            )
