"""How every command that is written in Python ends."""

import os
import sys
from collections.abc import Callable

from sunward._errors import Error, InputError


def printable(text: object) -> str:
    """A user's text, without what a terminal would obey."""
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in str(text))


def exit_status(run: Callable[[], int | None], shown: Callable[[str], str] = str) -> int:
    """What `run` gives, or that of its failure, whose message is printed through `shown`."""
    try:
        return run() or 0
    except Error as error:
        print(f"sunward: {shown(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os._exit(0)
    except KeyboardInterrupt:
        return 130
