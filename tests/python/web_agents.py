"""What the tests of the web agent share."""

import json
import shutil

import pytest

from sunward._agent import core
from support import ROOT

EXAMPLES = ROOT / "examples/agent"
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is missing")

OPTIONS = {
    "llm": {"url": "", "model": "", "tokens": 1, "reply_tokens": 0, "transcript": ""},
    "candidates": 1,
    "schedule": "serial",
    "contexts": 1,
    "steps": 200_000,
    "calls": 100,
    "seconds": 60,
    "destruction": "allow",
}


def verdict_on(plan, tools):
    return json.loads(core.Toolset(json.dumps(tools)).check(plan)[0])


def fenced(plan):
    return f"```python\n{plan}\n```"


class Echo:
    """A host without a browser, whose tool `echo` hides a value from the checker."""

    def start(self, work, context, bookmark, tool, arguments):
        self.value = (json.loads(arguments) or {}).get("value")

    def wait(self, seconds):
        page = {"state": {}, "fingerprint": "", "bookmark": 0}
        ending = {"context": 0, "end": "done", "message": ""}
        return json.dumps(ending | {"value": self.value, "snapshot": page})


def interpreter():
    """Gives a function from a plan to its report."""
    echo = {"name": "echo", "inputSchema": {"properties": {"value": {}}}, "outputSchema": {}}
    tools = core.Toolset(json.dumps([echo]))
    agent = core.Agent("echo", tools, core.Toolset("[]"), json.dumps(OPTIONS), Echo())
    return lambda plan: json.loads(agent.run("", plan, "compiled", False, False)[0])
