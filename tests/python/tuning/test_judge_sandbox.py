"""What a solution cannot reach. Each probe aborts if it gets through, as without the sandbox."""

import os
import socket
from pathlib import Path

import pytest

from judging import AFFINE, SOLVE, cpp, graph_file, needs_sandbox, verdict, write
from support import PROGRAM, call


@pytest.fixture
def problem(tmp_path):
    return graph_file(tmp_path / "problem.graph", AFFINE)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


PROBES = {
    "read": 'open("{problem}", O_RDONLY) >= 0',
    "write": 'creat("{problem}.new", 0600) >= 0',
    "environment": 'getenv("MADE_UP_KEY") != nullptr',
    "processes": "kill({pid}, 0) == 0",
    "waking": "kill(getpid(), SIGCONT) == 0 || raise(SIGCONT) == 0",
    "network": """[] {{
        const sockaddr_in server{{AF_INET, htons({port}), {{htonl(INADDR_LOOPBACK)}}}};
        return connect(socket(AF_INET, SOCK_STREAM, 0), (sockaddr*)&server, sizeof server) == 0;
    }}()""",
}


@needs_sandbox
@pytest.mark.parametrize("name", PROBES)
def test_the_sandbox_hides(problem, port, name):
    probe = PROBES[name].format(problem=problem, port=port, pid=os.getpid())
    headers = "#include <netinet/in.h>\n#include <signal.h>\n"
    body = f"static const bool reached = {probe}; if (reached) abort(); solve(x, y);"
    solution = write(problem.with_name("probe.cpp"), cpp(body, headers + SOLVE))
    secret = os.environ | {"MADE_UP_KEY": "1"}
    assert verdict(problem, solution, env=secret)["status"] == "PASSED"
    assert verdict(problem, solution, "--no-sandbox", env=secret)["cause"] == "crash"


@needs_sandbox
def test_the_compiler_is_confined_too(problem):
    private = write(problem.with_name("private.h"), "secret_words")
    result = verdict(problem, write(problem.with_name("s.cpp"), f'#include "{private}"'))
    assert "No such file" in result["message"] and "secret_words" not in result["message"]


def test_without_a_sandbox_a_solution_runs_only_by_flag(problem, tmp_path):
    write(tmp_path / "bin" / "bwrap", "#!/bin/sh\necho no namespaces here >&2; exit 1").chmod(0o755)
    broken = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    solution = write(tmp_path / "s.cpp", cpp("solve(x, y);"))
    done = call(PROGRAM, "bench", problem, "--solution", solution, env=broken)
    assert (done.returncode, done.stdout) == (3, "")
    assert "--no-sandbox" in done.stderr and "no namespaces here" in done.stderr
    assert verdict(problem, solution, "--no-sandbox", env=broken)["status"] == "PASSED"


@pytest.mark.parametrize(
    "words",
    [
        "setting up uid map: Permission denied",
        "loopback: Failed RTM_NEWADDR: Operation not permitted",
    ],
)
def test_apparmors_refusal_comes_with_its_remedy(words, problem, tmp_path):
    setting = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if os.access(setting, os.R_OK) and setting.read_text().strip() == "0":
        pytest.skip("AppArmor is known not to be the cause here")
    bwrap = write(tmp_path / "bin" / "bwrap", f"#!/bin/sh\necho bwrap: {words} >&2; exit 1")
    bwrap.chmod(0o755)
    broken = os.environ | {"PATH": f"{bwrap.parent}:{os.environ['PATH']}"}
    solution = write(tmp_path / "s.cpp", cpp("solve(x, y);"))
    done = call(PROGRAM, "bench", problem, "--solution", solution, env=broken)
    assert done.returncode == 3 and words in done.stderr
    assert f"\nprofile sunward-bwrap {bwrap} flags=(unconfined) {{\n  userns,\n}}" in done.stderr
    assert "\nsudo apparmor_parser --replace /etc/apparmor.d/sunward-bwrap\n" in done.stderr
