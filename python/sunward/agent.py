"""Compiles a web task into a checked plan, and runs it in a browser."""

import dataclasses
import json
import os
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self

from sunward._agent import core
from sunward._agent.actions import Step, page_actions
from sunward._agent.host import Host
from sunward._agent.jobs import Jobs
from sunward._agent.recorder import Recorder
from sunward._agent.recording import Listener
from sunward._agent.site import Site
from sunward._errors import InputError

__all__ = ["Agent", "Report", "check"]

LONGEST_TASK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Report:
    """The keys of the command's JSON are its attributes. `str()` gives the command's text."""

    json: dict[str, Any]
    text: str = dataclasses.field(repr=False)
    html: str = dataclasses.field(default="", repr=False)

    def __getattr__(self, key: str) -> Any:
        try:
            return vars(self)["json"][key]
        except KeyError:
            raise AttributeError(key) from None

    def __str__(self) -> str:
        return self.text


def _report(document: str, *forms: str) -> Report:
    return Report(json.loads(document), *forms)


def _text(text: str, what: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeError:
        raise InputError(f"the {what} is not in UTF-8") from None


def check(plan: str, tools: str | os.PathLike[str]) -> Report:
    """`tools` is a tools file, or a site's folder. It needs no browser."""
    site = Site(Path(tools))
    if not site.servers:
        return _report(*site.toolset().check(_text(plan, "plan")))
    with Agent(tools) as agent:
        return agent.check(plan)


class Agent:
    """Does tasks on one site, one at a time, and keeps its browser open between them."""

    def __init__(
        self,
        site: str | os.PathLike[str],
        *,
        url: str | None = None,
        llm: str | None = None,
        llm_model: str | None = None,
        llm_tokens: int = 1_000_000,
        llm_reply_tokens: int | None = None,
        llm_transcript: str | os.PathLike[str] | None = None,
        temperature: float | None = None,
        candidates: int = 4,
        schedule: str = "auto",
        contexts: int = 4,
        confirm: bool | Callable[[str], bool] = False,
        timeout: float = 30,
        max_seconds: float = 600,
        max_calls: int = 1000,
        max_steps: int = 10_000_000,
        headed: bool = False,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        limits = {"seconds": max_seconds, "calls": max_calls, "steps": max_steps}
        positive = {
            "timeout": timeout,
            "llm_tokens": llm_tokens,
            "llm_reply_tokens": llm_reply_tokens or 1,
        }
        for name, value in (positive | {f"max_{key}": own for key, own in limits.items()}).items():
            if not 0 < value < 1e15:
                raise InputError(f"{name} must be a positive number, and not {value}")
        if temperature is not None and not 0 <= temperature <= 2:
            raise InputError(f"temperature must be from 0 to 2, and not {temperature}")
        if llm_model and not llm:
            raise InputError("--llm-model needs --llm, the server's address")
        self._turn = threading.Lock()  # Threads that share an agent wait for each other.
        self._site, self._confirm = Site(Path(site), url), confirm
        self._jobs = Jobs(self._site, timeout, headed)
        self._host = Host(self._jobs, confirm if callable(confirm) else None, progress)
        model = {
            "url": llm or "",
            "model": llm_model or "",
            "tokens": llm_tokens,
            "reply_tokens": llm_reply_tokens or 0,
            "transcript": os.fspath(llm_transcript or ""),
            "temperature": temperature,
        }
        destruction = "confirm" if callable(confirm) else "allow" if confirm else "refuse"
        options = limits | {
            "llm": model,
            "candidates": candidates,
            "schedule": schedule,
            "contexts": contexts,
            "destruction": destruction,
        }
        try:
            self._tools = self._host.run(self._jobs.connect())
            actions = (
                page_actions(self._site.content.get("secrets", []))
                if self._site.url
                else core.Toolset("[]")
            )
            name = ascii(str(self._site.file.resolve()))
            self._core = core.Agent(name, self._tools, actions, json.dumps(options), self._host)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            self._host.close()

    def tools(self) -> Report:
        """All the site's tools, and what a model is told of them and of plans."""
        text = self._tools.instructions()
        content = {
            "schema": 1,
            "start": self._site.content.get("start", {}),
            "tools": self._site.entries,
        }
        return Report(content | {"instructions": text}, text)

    def check(self, plan: str) -> Report:
        return _report(*self._tools.check(_text(plan, "plan")))

    def estimate(self, plan: str) -> Report:
        with self._turn:
            return _report(*self._core.estimate(_text(plan, "plan")))

    def run(
        self,
        task: str = "",
        plan: str | None = None,
        *,
        stepwise: bool = False,
        fresh: bool = False,
        keep: bool = False,
    ) -> Report:
        """A task that fails raises nothing: its report has the status, and what had been done."""
        if plan is not None and stepwise:
            raise InputError("a task goes by a plan or step by step, and not both")
        if not task.strip() and (plan is None or keep):
            raise InputError("say what the task is" + ("" if keep else ", or give a plan"))
        return self._run(
            task, plan, "stepwise" if stepwise else "fresh" if fresh else "compiled", keep
        )

    def _run(
        self, task: str, plan: str | None, way: str, keep: bool = False, stays: bool = False
    ) -> Report:
        if len(task) > LONGEST_TASK:
            raise InputError(f"a task may have {LONGEST_TASK} characters at most")
        secrets = self._site.secrets
        if plan is not None and secrets.masked(_text(plan, "plan")) != plan:
            raise InputError(
                "the plan holds one of the site's secrets; let a tool take it from the environment"
            )
        task = secrets.masked(_text(task, "task").strip())
        with self._turn:
            if self._host.is_closed:
                raise InputError("this agent has been closed")
            self._host.was_interrupted = False
            self._jobs.begin_task(self._confirm_request(), stays)
            report = _report(*self._core.run(task, plan, way, keep, stays))
            if self._host.was_interrupted:
                raise KeyboardInterrupt(report)
        return report

    def _confirm_request(self) -> Callable[[str], bool] | None:
        """Where any tool is destructive, a click may do the same thing."""
        site, confirm = self._site, self._confirm
        if confirm is True or not any(
            site.hint(own["name"], "destructiveHint") for own in site.entries
        ):
            return None
        return lambda request: callable(confirm) and confirm(site.secrets.masked(request))

    def record(
        self,
        name: str,
        demonstration: Callable[[Any], Awaitable[object]] | str,
        *,
        arguments: dict[str, str] | None = None,
        reads: dict[str, str] | None = None,
        after: str = "",
        description: str = "",
        read_only: bool = False,
        destructive: bool = False,
    ) -> Path:
        """Makes a tool of what a function does with a page, or the model with a task.

        The recording starts where the plan `after` ends. It gives the tool's file, which
        agents that are made later read.
        """
        recorder = Recorder(self._host, name, arguments or {}, reads or {})
        if read_only and destructive:
            raise InputError("a tool cannot be both read-only and destructive")
        if (start := self._run("", after, "compiled")).status != "done" or not self._site.url:
            raise InputError(
                f"the recording cannot start: {start.message or 'the site has no url'}"
            )
        tab = self._jobs.tabs[context := self._core.context() or 0]

        def step_by_step(task: str) -> list[Step]:
            if (report := self._run(task, None, "by_hand", stays=True)).status != "done":
                raise InputError(
                    f"the task was not done, so there is no tool to keep: {report.message}"
                )
            return self._jobs.performed

        async def demonstrate(show: Callable[[Any], Awaitable[object]]) -> list[Step]:
            await (listener := Listener(self._site.secrets)).attach(tab)
            try:
                await show(tab.page)
                await tab.look()
            except Exception as error:
                raise InputError(f"the demonstration failed: {self._host.explain(error)}") from None
            return listener.steps()

        def perform() -> list[Step]:
            if isinstance(demonstration, str):
                return step_by_step(demonstration)
            return self._host.run(demonstrate(demonstration))

        text = description or (demonstration if isinstance(demonstration, str) else "")
        hints = {"readOnlyHint": read_only, "destructiveHint": destructive}
        try:
            return recorder.record(tab, perform, text, hints)
        finally:
            self._host.cancel(context)  # With all that listens to it.
