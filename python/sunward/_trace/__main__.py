"""The child process in which the `sunward` program traces a model. It writes into a folder."""

import sys
import traceback
from pathlib import Path

from sunward import _child
from sunward._errors import InputError
from sunward._trace import files, trace
from sunward._trace.listing import Request


def _users_traceback(error: BaseException, name: str) -> str:
    """From the first frame in the user's own folder on."""
    report = traceback.TracebackException.from_exception(error)
    folder = Path(name).resolve().parent
    own = [
        i for i, frame in enumerate(report.stack) if Path(frame.filename).resolve().parent == folder
    ]
    del report.stack[: own[0] if own else len(report.stack) - 3]
    return f"{name!r} raised an exception:\n" + "".join(report.format(chain=False))


def _ranges(flags: list[str]) -> dict[str, tuple[int, int]]:
    ends = {flag.rpartition("=")[0]: flag.rpartition("=")[2].split(":") for flag in flags}
    return {name: (int(least), int(most)) for name, (least, most) in ends.items()}


def main() -> None:
    parser = _child.parser_for(__doc__)
    parser.add_argument("--record", help="the runtime to profile it in")
    parser.add_argument("--only-counted", action="store_true")
    parser.add_argument("--only-compiled", action="store_true")
    parser.add_argument("--eval", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--dim", action="append", default=[])
    options = parser.parse_args()
    sys.argv = [options.model]  # The user's file may parse its own.
    try:
        loaded = files.load(options.model, options.set, evaluate=options.eval)
        ranges = _ranges(options.dim)
        request = Request(ranges, options.only_counted, only_compiled=options.only_compiled)
        traced = trace(*loaded, request)
        traced.listing.write(options.into)
        if options.record and traced.original:
            from sunward._record import pytorch

            original = traced.original(_child.given_inputs(options))
            pytorch.record(original, options.record, options.threads, options.into)
    except (Exception, SystemExit) as error:
        is_ours = isinstance(error, InputError)
        _child.refuse(options, str(error) if is_ours else _users_traceback(error, options.model))


main()
