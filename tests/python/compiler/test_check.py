"""`sunward check` on kernels with one known slip each."""

import json

import pytest

from support import PROGRAM, ROOT, call, refusal, sunward_json, sunward_text

PRODUCT = """sunward tile 1
size n in 1..40
kernel (a: f32[n, 16], b: f32[16, 16], out c: f32[n, 16]):
  tag a[i, k]: row = i, depth = k
  tag b[k, j]: depth = k, column = j
  assert a.depth == b.depth
  assert c[i, j]: a.row == i, b.column == j, a.depth == 0..16
  grid (i < n):
    alloc sums: f32[16] in registers
    map (j < 16 vector): sums[j] = 0.0
    for step in 0..4:
      mma (j < 16 vector) over (k < 4): sums[j] <- a[i, 4 * step + k] * b[4 * step + k, j]
    copy (j < 16 vector): c[i, j] = sums[j]
"""

PIPELINE = """sunward tile 1
threads 32
kernel (x: f32[4, 128], out y: f32[4, 32]):
  tag x[r, c]: row = r, column = c
  assert y[r, c]: x.row == r, x.column == 127 - c
  grid ():
    alloc ring: f32[2, 128] in shared
    def fetch(step):
      if step < 4:
        async copy (t < 32 spread, c < 4 vector): ring[step % 2, 4 * t + c] = x[step, 4 * t + c]
      commit
    fetch(0)
    for step in 0..4:
      wait 0
      barrier
      fetch(step + 1)
      copy (c < 32 spread): y[step, c] = ring[step % 2, 127 - c]
"""

TRANSPOSE = """sunward tile 1
threads 32
kernel (x: f32[32, 32], out y: f32[32, 32]):
  tag x[r, c]: row = r, column = c
  assert y[r, c]: x.row == c, x.column == r
  grid ():
    alloc t: f32[32, 32] in shared
    copy (r < 32): t[r, thread ^ r] = x[r, thread]
    barrier
    copy (r < 32): y[r, thread] = t[thread, r ^ thread]
"""


@pytest.fixture
def check(tmp_path):
    def run(text, *flags):
        file = tmp_path / "noyau é.tile"
        file.write_text(text)
        done = call(PROGRAM, "check", file, "--json", *flags)
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"status": done.returncode}

    return run


def slip(text, right, wrong):
    assert right in text
    return text.replace(right, wrong)


def line_with(text, words):
    return next(number for number, line in enumerate(text.split("\n"), 1) if words in line)


@pytest.mark.parametrize("text", [PRODUCT, PIPELINE, TRANSPOSE], ids=["mma", "ring", "swizzle"])
def test_a_right_kernel_is_proved(check, text):
    result = check(text, "--strict")
    assert (result["verdict"], result["status"], result["warnings"]) == ("proved", 0, [])
    assert result["assertions"] >= 2 and result["counterexample"] is None


SLIPS = {
    "past the end": (PRODUCT, "a[i, 4 * step + k]", "a[i + 1, 4 * step + k]", "bounds"),
    "sums not cleared": (PRODUCT, "map (j < 16", "map (j < 8", "read_before_write"),
    "half an output": (PRODUCT, "copy (j < 16", "copy (j < 8", "unwritten_output"),
    "a short sum": (PRODUCT, "in 0..4", "in 0..3", "assertion"),
    "the wrong operand": (PRODUCT, "b[4 * step + k, j]", "b[j, 4 * step + k]", "assertion"),
    "no barrier": (PIPELINE, "      barrier\n", "", "race"),
    "a copy under way": (PIPELINE, "wait 0", "wait 1", "race"),
    "one stage": (PIPELINE, "step % 2", "0", "race"),
    "a barrier for some": (TRANSPOSE, "barrier", "if thread < 16:\n      barrier", "barrier"),
    "no unswizzle": (TRANSPOSE, "r ^ thread]", "r]", "assertion"),
}


@pytest.mark.parametrize(("text", "right", "wrong", "broken"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_refuted(check, text, right, wrong, broken):
    result = check(slip(text, right, wrong))
    assert (result["verdict"], result["status"]) == ("refuted", 1)
    assert result["counterexample"]["property"] == broken


def test_two_tasks_may_not_write_one_element(check):
    text = "sunward tile 1\nkernel (x: f32[4], out y: f32[2]):\n  grid (i < 4):\n"
    found = check(text + "    copy (): y[i / 2] = x[i]\n")["counterexample"]
    assert (found["property"], found["line"]) == ("race", 4)


def test_a_refutation_gives_the_iteration_and_both_labels(check):
    text = slip(PRODUCT, "b[4 * step + k, j]", "b[4 * (step % 3) + k, j]")
    found = check(text)["counterexample"]
    assert (found["line"], found["iteration"]["step"]) == (line_with(text, "mma"), 3)
    k = found["iteration"]["k"]
    labels = found["expected"] + " " + found["found"]
    assert f"= {12 + k}" in labels and f"= {k}" in labels


def test_a_refutation_gives_the_thread(check):
    text = slip(TRANSPOSE, "x[r, thread]", "x[r, thread + thread / 31]")
    found = check(text)["counterexample"]
    assert (found["property"], found["thread"]) == ("bounds", 31)


def test_a_fault_at_one_size_is_found(check):
    found = check(slip(PRODUCT, "a[i, 4", "a[i % 39, 4"))["counterexample"]
    assert (found["property"], found["sizes"]) == ("assertion", {"n": 40})


def test_slow_accesses_are_warnings(check):
    unswizzled = TRANSPOSE.replace("thread ^ r", "thread").replace("r ^ thread", "r")
    by_columns = slip(unswizzled, "t[r, thread] = x[r, thread]", "t[thread, r] = x[thread, r]")
    for text, kind, words in (
        (unswizzled, "bank_conflict", "y[r, t"),
        (by_columns, "uncoalesced", "= x["),
    ):
        result = check(text)
        assert (result["verdict"], result["status"]) == ("proved", 0)
        assert (kind, line_with(text, words)) in [
            (w["kind"], w["line"]) for w in result["warnings"]
        ]


def test_a_time_out_is_never_proved(check):
    text = (ROOT / "examples/kernels/attention_cuda.tile").read_text()
    result = check(text, "--timeout", "1e-6")
    assert (result["verdict"], result["status"]) == ("unknown", 0) and "time" in result["reason"]
    assert check(text, "--timeout", "1e-6", "--strict")["status"] == 1


def test_the_text_shows_the_line(tmp_path):
    file = tmp_path / "k.tile"
    file.write_text(slip(PRODUCT, "a[i, 4", "a[i + 1, 4"))
    text = call(PROGRAM, "check", file).stdout
    assert "refuted" in text and "Line 12" in text and "a[i + 1, 4 * step + k]" in text


def test_a_file_as_windows_saves_it(tmp_path):
    file = tmp_path / "K.TILE"
    file.write_text(PRODUCT, encoding="utf-8-sig", newline="\r\n")
    assert sunward_json("check", file)["verdict"] == "proved"


def test_an_artifacts_kernels_carry_their_assertions(classifier):
    kernels = sunward_json("check", classifier.folder, "--strict")["kernels"]
    assert len(kernels) == len({kernel["file"] for kernel in classifier.report["kernels"]})
    assert all(kernel["assertions"] > 0 for kernel in kernels)
    assert {kernel["verdict"] for kernel in classifier.report["kernels"]} == {"proved"}


def test_a_gemm_file_is_held_to_its_rules():
    file = ROOT / "examples/gemm/linear_gelu.gemm"
    assert sunward_json("check", file)["products"][0]["operation"] == "gemm"
    assert "tile " in sunward_text("check", file)


def test_bad_requests(tmp_path):
    assert "no .tile files" in refusal("check", tmp_path)
    assert "missing.tile" in refusal("check", tmp_path / "missing.tile")
    assert "--timeout" in refusal("check", tmp_path, "--timeout", "0")
