"""The MCP server's revisions, and what it does while a tool runs."""

import asyncio
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp_types.methods import validate_server_result

from support import DEMO, PATIENCE, PROGRAM, call, entries

STATELESS = "2026-07-28"
VERSION = "io.modelcontextprotocol/protocolVersion"
META = {VERSION: STATELESS, "io.modelcontextprotocol/clientCapabilities": {}}
# Stands in for the compiler, which Sunward starts in a process group of its own.
STUCK = """#!/bin/sh
sleep 600 &
echo $PPID $$ $! > "$0.new" && mv "$0.new" "$0.ids"
wait
"""


@pytest.mark.parametrize(("mode", "version"), [("auto", STATELESS), ("legacy", "2025-11-25")])
def test_the_official_client_in_each_revision(mode, version):
    async def talk():
        server = StdioServerParameters(command=str(PROGRAM), args=["mcp"], env=dict(os.environ))
        async with Client(server, mode=mode) as client:
            assert client.protocol_version == version
            assert "bound" in {tool.name for tool in (await client.list_tools()).tools}
            result = await client.call_tool("bound", {"model": str(DEMO), "machine": "l4"})
            assert result.structured_content["bytes_read"] > 0

    asyncio.run(talk())


def answers(*requests):
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": parameters})
        for number, (method, parameters) in enumerate(requests)
    ]
    printed = call(PROGRAM, "mcp", input="\n".join(lines)).stdout.splitlines()
    return sorted(map(json.loads, printed), key=lambda answer: answer["id"])


def test_stateless_results_fit_the_schema():
    requests = {
        "server/discover": {},
        "tools/list": {},
        "resources/list": {},
        "resources/templates/list": {},
        "resources/read": {"uri": "sunward://reference/tile"},
        "tools/call": {"name": "bound"},
    }
    given = answers(*((method, own | {"_meta": META}) for method, own in requests.items()))
    for method, answer in zip(requests, given, strict=True):
        validate_server_result(method, STATELESS, answer["result"])


def test_stateless_errors():
    unknown, bare, missing = answers(
        ("tools/list", {"_meta": META | {VERSION: "2099-01-01"}}),
        ("tools/list", {"_meta": {VERSION: STATELESS}}),
        ("resources/read", {"uri": "none", "_meta": META}),
    )
    assert [own["error"]["code"] for own in (unknown, bare, missing)] == [-32022, -32602, -32602]
    assert STATELESS in unknown["error"]["data"]["supported"]


class Busy:
    """A server in the middle of a call, whose processes are `ids`."""

    def __init__(self, process, folder):
        self.process = process
        arguments = {"model": str(DEMO), "output": str(folder / "work" / "out"), "budget": 0}
        self.send(
            id="slow", method="tools/call", params={"name": "optimize", "arguments": arguments}
        )
        wait_until((folder / "cxx.ids").exists)
        self.ids = (folder / "cxx.ids").read_text().split()
        assert self.left() == self.ids

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def receive(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0]
        return json.loads(self.process.stdout.readline())

    def left(self):
        return [own for own in self.ids if Path("/proc", own).exists()]


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


@pytest.fixture
def busy(tmp_path):
    (tmp_path / "cxx").write_text(STUCK)
    (tmp_path / "cxx").chmod(0o755)
    environment = os.environ | {"SUNWARD_CXX": str(tmp_path / "cxx")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([PROGRAM, "mcp"], env=environment, **pipes) as process:
        yield Busy(process, tmp_path)


def test_pings_and_cancellation_during_a_call(busy, tmp_path):
    for name in ("dropped", "next"):
        busy.send(id=name, method="tools/call", params={"name": "techniques"})
    busy.send(method="notifications/cancelled", params={"requestId": "dropped"})
    busy.send(id=1, method="ping")
    assert busy.receive() == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert busy.left() == busy.ids
    busy.send(method="notifications/cancelled", params={"requestId": "slow"})
    answer = busy.receive()
    assert (answer["id"], answer["result"]["isError"]) == ("next", False)
    assert busy.left() == []
    assert entries(tmp_path / "work") == set()


@pytest.mark.parametrize(
    "end", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_no_process_outlives_the_server(busy, end):
    if end is None:
        busy.process.stdin.close()
    else:
        busy.process.send_signal(end)
    assert busy.process.wait(PATIENCE) == -(end or 0)
    if end == signal.SIGKILL:
        wait_until(lambda: not busy.left())
    assert busy.left() == []
