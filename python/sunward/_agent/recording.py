"""Turns what was done on a page into a tool, and tries that tool."""

import asyncio
import collections
import contextlib
import json
from pathlib import Path
from typing import Any

from sunward._agent.actions import Step, replay
from sunward._agent.guard import SAFE_METHODS, key_of
from sunward._agent.secrets import Secrets
from sunward._agent.site import RECORDED_VERSION, Site
from sunward._agent.tab import Snapshot, Tab
from sunward._errors import InputError

LISTENER = (Path(__file__).parent / "listener.js").read_text()
# The keys of a step whose text can be an argument.
OPEN_KEYS = ("name", "text", "option", "url")


class Tape:
    """A tab's traffic. A tool that acts is tried against this, so the site sees it once."""

    def __init__(self, tab: Tab) -> None:
        self._responses: dict[Any, collections.deque[asyncio.Task[dict[str, Any]]]] = (
            collections.defaultdict(collections.deque)
        )
        self.writes: list[Any] = []
        self.writes_played: list[Any] = []
        tab.context.on("response", self._note)

    def _note(self, response: Any) -> None:
        key = key_of(response.request)
        self._responses[key].append(asyncio.ensure_future(self._contents(response)))
        if key[0] not in SAFE_METHODS:
            self.writes.append(key)

    @staticmethod
    async def _contents(response: Any) -> dict[str, Any]:
        headers = await response.all_headers()
        for name in "content-encoding", "content-length", "transfer-encoding":
            headers.pop(name, None)
        body = b""
        with contextlib.suppress(Exception):  # A redirect has none.
            body = await response.body()
        return {"status": response.status, "headers": headers, "body": body}

    async def finish(self) -> None:
        await asyncio.wait(
            [task for tasks in self._responses.values() for task in tasks], timeout=5
        )

    async def route(self, route: Any) -> None:
        key = key_of(route.request)
        if key[0] not in SAFE_METHODS:
            self.writes_played.append(key)
        if answers := self._responses[key]:
            await route.fulfill(**await (answers.popleft() if len(answers) > 1 else answers[0]))
        else:
            await (route.fallback() if key[0] in SAFE_METHODS else route.abort())


class Listener:
    """Notes what a person or a script does in a tab."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._steps = secrets, list[Step]()

    async def attach(self, tab: Tab) -> None:
        await tab.context.expose_function("sunwardNote", self._note)
        await tab.context.add_init_script(LISTENER)
        await tab.page.evaluate(LISTENER)
        tab.page.on("request", lambda request: self._note_address(request, tab))

    def _note(self, step: Step) -> None:
        last = self._steps[-1] if self._steps else {}
        if step["do"] == "fill" and last | {"text": ""} == step | {"text": ""}:
            self._steps.pop()  # One more key in the same field.
        self._steps.append(step)

    def _note_address(self, request: Any, tab: Tab) -> None:
        is_own = request.is_navigation_request() and request.frame == tab.page.main_frame
        if is_own and not request.redirected_from and not request.headers.get("referer"):
            self._steps.append({"do": "go", "url": "/" + request.url.split("/", 3)[3]})

    def steps(self) -> list[Step]:
        return [self._without_secret(dict(step)) for step in self._steps]

    def _without_secret(self, step: Step) -> Step:
        if not step.pop("is_password", False):
            return step
        if (name := self._secrets.name_of(step.pop("text"))) is None:
            raise InputError(
                "the password that was typed is none of the site's secrets; declare it there"
            )
        return step | {"do": "fill_secret", "secret": name}


def with_arguments(steps: list[Step], arguments: dict[str, str]) -> list[Step]:
    names = {value: name for name, value in arguments.items()}
    if len(names) < len(arguments):
        raise InputError("two parameters have the same value, so the steps cannot tell them apart")
    used = {step.get(key) for step in steps for key in OPEN_KEYS}
    for value in names.keys() - used:
        raise InputError(
            f"{value!r}, the value of {names[value]}, was not typed, chosen or clicked"
        )
    return [
        {
            key: {"argument": names[value]} if key in OPEN_KEYS and value in names else value
            for key, value in step.items()
        }
        for step in steps
    ]


def conditions_of(
    site: Site, before: Snapshot, after: Snapshot, arguments: dict[str, str]
) -> dict[str, Any]:
    """A key that other tools give literal values, such as the page, is pinned. Others are open."""
    pinned = set(site.content.get("start", {})) & {"page"} | {
        key
        for entry in site.entries
        for side in ("pre", "post")
        for key, value in (entry.get(side) or {}).items()
        if value is not None and not str(value).startswith(("$", "*"))
    }
    names = {value: f"${name}" for name, value in arguments.items()}
    changed = [
        key for key, value in after.state.items() if key in pinned or value != before.state.get(key)
    ]
    post = {key: after.state[key] if key in pinned else "*" for key in changed}
    post |= {
        key: names[value]
        for key, value in after.state.items()
        if isinstance(value, str) and value in names
    }
    return {
        "pre": {key: value for key, value in before.state.items() if key in pinned},
        "post": post,
    }


def entry_of(
    name: str, description: str, steps: list[Step], arguments: dict[str, str]
) -> dict[str, Any]:
    def schema(names: list[str]) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: {"type": "string"} for name in names},
            "required": names,
        }

    return {
        "version": RECORDED_VERSION,
        "name": name,
        "description": description,
        "inputSchema": schema(list(arguments)),
        "outputSchema": schema([step["into"] for step in steps if step["do"] == "read"]),
        "steps": steps,
    }


async def expect_replay(
    tab: Tab,
    tape: Tape | None,
    steps: list[Step],
    arguments: dict[str, str],
    ends: tuple[Snapshot, Snapshot],
    answer: dict[str, str],
    secrets: Secrets,
) -> None:
    """From the first of `ends`, the steps must give the same state, answer and writes again."""
    before, after = ends
    if tape:

        async def play(route: Any) -> None:
            if route.request.method not in SAFE_METHODS:  # The tape may lack an answer's cookies.
                await tab.context.add_cookies(after.cookies)
            await tape.route(route)

        await tab.context.route("**", play)
    await tab.return_to(before)
    again = await replay(tab.page, steps, arguments, secrets)
    await tab.wait_until_idle(2)
    if (state := (await tab.look()).state) != after.state:
        raise InputError(
            f"it left the state {json.dumps(state)}, and not {json.dumps(after.state)}"
        )
    if again != answer:
        raise InputError(f"it answered {json.dumps(again)}, and not {json.dumps(answer)}")
    if tape and tape.writes_played != tape.writes:
        raise InputError("it sent other requests than the first time")
