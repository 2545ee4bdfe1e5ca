"""Finds the line of the user's model that something came from."""

import traceback
from pathlib import Path
from types import ModuleType

import sunward
from sunward._errors import InputError, UnsupportedError


def is_users_file(path: str, framework: ModuleType) -> bool:
    ours = (f"{Path(module.__file__ or '').parent}/" for module in (sunward, framework))
    return not path.startswith(("<", *ours))


def depends_on_data(error: BaseException, framework: ModuleType, advice: str) -> InputError:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users_file(frame.filename, framework)]
    where = f" at {own[-1].filename}:{own[-1].lineno} ({own[-1].line})" if own else ""
    return UnsupportedError(
        f"what the model does{where} depends on a tensor's data, which is not supported; {advice}"
    )
