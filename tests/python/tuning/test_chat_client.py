"""The chat client against scripted servers on loopback, through `sunward translate`."""

import json
import os

import numpy as np
import pytest

from judging import needs_sandbox
from scripted_llm import Ended, Raw, serving
from support import PROGRAM, call

GRAPH = """```graph
sunward graph 1
input x: f32[8]
y: f32[i < 8] = x[i] * 3.0
output y
```"""
ENOUGH = Raw(403, "enough")
ROUTES = ["/v1", "/v1/messages"]


@pytest.fixture
def translate(tmp_path):
    source = 'extern "C" void run(const float* x, float* y) { '
    (tmp_path / "f.cpp").write_text(source + "for (int i = 0; i < 8; ++i) y[i] = 3 * x[i]; }")
    np.save(tmp_path / "x.npy", np.arange(8, dtype=np.float32))
    command = [PROGRAM, "translate", "f.cpp", "-o", "out.graph", "--input", "x=x.npy"]
    return lambda *flags, **env: call(*command, *flags, cwd=tmp_path, env=os.environ | env)


def limits(server):
    bodies = [request["body"] for request in server.requests]
    return [{name: body[name] for name in body if name.startswith("max_")} for body in bodies]


def error(message):
    return Raw(400, json.dumps({"error": {"message": message}}))


@pytest.mark.parametrize("route", ROUTES)
def test_a_key_follows_no_redirect_and_no_proxy(translate, route):
    with serving(lambda _: ENOUGH) as other:
        moved = Raw(307, headers={"Location": other.url})
        with serving(lambda _: moved, route) as server:
            proxy = f"http://127.0.0.1:{other.server_port}"
            done = translate(
                *server.flags, SUNWARD_LLM_KEY="made-up-key", http_proxy=proxy, no_proxy=""
            )
    assert "status 307" in done.stderr
    assert (len(server.requests), other.requests) == (1, [])


@pytest.mark.parametrize(
    ("route", "reason"),
    [("/v1", "length"), ("/v1", "model_length"), ("/v1/messages", "model_context_window_exceeded")],
)
def test_a_cut_off_translation_is_not_taken_and_the_next_has_more_room(
    translate, tmp_path, route, reason
):
    with serving(lambda _: Ended(f"{GRAPH}\nBut wait", reason), route) as server:
        done = translate(*server.flags)
    assert done.returncode == 1 and not (tmp_path / "out.graph").exists()
    assert "cut off" in done.stderr and "--llm-reply-tokens" in done.stderr
    assert [limit["max_tokens"] for limit in limits(server)] == [32768, 65536, 131072, 131072]
    assert "cut off" in server.requests[1]["body"]["messages"][-1]["content"]


@needs_sandbox
def test_the_limit_gets_the_name_and_size_that_the_server_takes(translate, tmp_path):
    def script(_):
        [(name, limit)] = limits(server)[-1].items()
        if name == "max_tokens":
            return error("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return error("max_tokens is too large: at most 10000") if limit > 10000 else GRAPH

    with serving(script) as server:
        done = translate(*server.flags)
    assert done.returncode == 0, done.stderr
    assert limits(server)[-1] == {"max_completion_tokens": 8192}


def test_a_limit_of_the_users_is_never_changed(translate):
    with serving(lambda _: error("max_tokens is too large")) as server:
        assert "too large" in translate(*server.flags, "--llm-reply-tokens=9000").stderr
    assert limits(server) == [{"max_tokens": 9000}]


def test_a_small_budget_lowers_the_limit(translate):
    with serving(lambda _: Ended("", "length")) as server:
        assert "budget of 20000" in translate(*server.flags, "--llm-tokens=20000").stderr
    [limit] = limits(server)
    assert 4096 <= limit["max_tokens"] < 20000
