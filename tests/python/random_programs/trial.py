"""Compiles one program, calls it, and names the outcome."""

import faulthandler
import re
import tempfile
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

import sunward
from random_programs import oracle, writer
from random_programs.calls import arguments, calls_of, example_of, observe

PATIENCE = 300  # Seconds. Only a hang takes this long.


def load(source, folder):
    """From a file, so that messages can name its lines."""
    file = Path(folder, "program.py")
    file.write_text(source)
    scope = {"__name__": "builtins"}
    exec(compile(source, file, "exec"), scope)
    return SimpleNamespace(source=source, **scope)


def _compiled(program, model):
    if program.COMPILER == "torch.compile":
        torch._dynamo.reset()
        return torch.compile(model, backend="sunward")
    example = arguments(program, example_of(program))
    options = {"budget": 0, "knowledge": "none", "threads": 1 + program.SEED % 2}
    return sunward.optimize(model, *example, dims=program.DIMS, whole=True, **options)


@contextmanager
def _noting_alarms(alarms):
    """torch.compile turns a VerificationError into a warning like any other."""
    optimize = sunward._core.optimize

    def noted(*arguments):
        try:
            return optimize(*arguments)
        except sunward.VerificationError as error:
            alarms.append(str(error))
            raise

    with patch.object(sunward._core, "optimize", noted):
        yield


def _setbacks(fast, caught, alarms):
    """The outcome that is hidden behind right results, if there is one."""
    report = getattr(fast, "report", None) or {}
    rebuilt = [text for text in report.get("warnings", ()) if "built without" in text]
    if alarms or rebuilt:
        return "false alarm", (alarms + rebuilt)[0]
    for text in (str(warning.message) for warning in caught):
        if text.startswith("Sunward"):
            is_stray_exception = re.search(r"(: |traced \()\w+(Error|Node)\(", text)
            return "crash" if is_stray_exception else "refused", text
    return None


def outcome_of(program):
    model, calls, alarms = program.Model(), calls_of(program), []
    try:
        with warnings.catch_warnings(record=True) as caught, _noting_alarms(alarms):
            warnings.simplefilter("always")
            fast = _compiled(program, model)
            got = observe(program, model, fast, calls)
    except sunward.VerificationError as error:  # Or a true one: a fault in either case.
        return "false alarm", str(error)
    except Exception as error:
        if isinstance(error, sunward.InputError) and program.COMPILER != "torch.compile":
            return "refused", str(error)
        return "crash", traceback.format_exc(limit=-4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if faults := oracle.faults(program, calls, got):
            return "wrong", "\n".join(faults[:4])
    return _setbacks(fast, caught, alarms) or ("right", "")


def source_of(name):
    """Of a seed or a file."""
    return writer.write(name) if isinstance(name, int) else Path(name).read_text()


def run(name):
    torch.set_num_threads(1)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    start = time.monotonic()
    source = source_of(name)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        outcome, detail = outcome_of(load(source, folder))
    faulthandler.cancel_dump_traceback_later()
    return outcome, detail, source, round(time.monotonic() - start, 2)
