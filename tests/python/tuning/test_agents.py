"""`sunward mcp` with the official client, and `sunward translate` with scripted replies."""

import asyncio
import json
import os

import numpy as np
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from scripted_llm import serving
from support import PROGRAM, call, sunward_json

SCALED = """sunward graph 1
input x: f32[8, 32]
y: f32[i < 8, j < 32] = max(x[i, j], 0.0) * 3.0
output y
"""


async def agent(folder):
    server = StdioServerParameters(
        command=str(PROGRAM), args=["mcp"], env=dict(os.environ), cwd=folder
    )
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()

        async def use(tool, **arguments):
            text = (await session.call_tool(tool, arguments)).content[0].text
            return json.loads(text) if text.startswith("{") else text

        names = {tool.name for tool in (await session.list_tools()).tools}
        assert names >= {"bound", "profile", "check", "bench", "knowledge", "try_kernel"}
        uri = (await session.list_resources()).resources[0].uri
        assert "sunward tile 1" in (await session.read_resource(uri)).contents[0].text

        model = "-my modèle.graph"
        (folder / model).write_text(SCALED)
        assert (await use("bound", model=model, machine="h100-sxm"))["bytes_read"] == 8 * 32 * 4
        assert (await use("profile", model=model))["seconds"] > 0
        assert "lessons" in await use("knowledge")
        assert "needs model" in await use("bound")
        assert "missing.onnx" in await use("bound", model="missing.onnx")

        await use("optimize", model=model, output="first", budget=0)
        [kernel] = (folder / "first" / "kernels").glob("*.tile")
        assert (await use("check", kernel=str(kernel)))["verdict"] == "proved"
        judged = await use("bench", problem=model, solution=str(kernel), seconds=0.1)
        assert judged["status"] == "PASSED"
        edit = {"model": model, "output": "second", "kernels": {kernel.stem: "edit.tile"}}
        (folder / "edit.tile").write_text(kernel.read_text())
        assert (await use("try_kernel", **edit))["kernels"][0]["edited"]
        (folder / "edit.tile").write_text(kernel.read_text().replace("3.0", "4.0"))
        assert "sunward: " in await use("try_kernel", **edit)


def test_an_agent_edits_a_kernel(tmp_path):
    asyncio.run(agent(tmp_path))


def test_the_server_outlives_bad_messages():
    lines = [
        "{",
        "[]",
        '{"id":1,"method":"dance"}',
        '{"id":2,"method":"tools/call"}',
        '{"id":3,"method":"ping"}',
    ]
    printed = call(PROGRAM, "mcp", input="\r\n".join(lines)).stdout.splitlines()
    codes = [json.loads(line).get("error", {}).get("code") for line in printed]
    assert codes == [-32700, -32600, -32601, -32602, None]


def translation(folder, source_name, source):
    (folder / source_name).write_text(source)
    np.save(folder / "x.npy", np.random.default_rng(0).standard_normal((8, 32), np.float32))
    return [
        "translate",
        folder / source_name,
        "-o",
        folder / "out.graph",
        "--input",
        f"x={folder / 'x.npy'}",
    ]


def test_a_translation_is_accepted_once_it_matches(tmp_path):
    command = translation(
        tmp_path,
        "f.py",
        "import numpy as np\ndef run(x):\n    return 3 * np.where(x > 0, x, 0).astype(x.dtype)\n",
    )
    graphs = iter([SCALED.replace("input", "inpt"), SCALED.replace("3.0", "3.1"), SCALED])
    with serving(lambda _: f"```graph\n{next(graphs)}```") as server:
        assert sunward_json(*command, *server.flags)["attempts"] == 3
    assert (tmp_path / "out.graph").read_text() == SCALED


def test_a_translation_that_never_matches_is_not_written(tmp_path):
    source = """extern "C" void run(const float* x, float* y) {
      for (int i = 0; i < 256; ++i) y[i] = 3 * x[i];
    }"""
    with serving(lambda _: f"```graph\n{SCALED}```") as server:
        done = call(PROGRAM, *translation(tmp_path, "f.cpp", source), *server.flags)
    assert (done.returncode, len(server.requests)) == (1, 4)
    assert not (tmp_path / "out.graph").exists()
