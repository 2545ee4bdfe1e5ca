"""Values from the environment that only a site may see."""

import html.entities
import os
import re
from collections.abc import Sequence
from typing import Any

from sunward._errors import InputError

SHORTEST = 4


def _escapes(character: str) -> str:
    """A pattern for it as an address, a page, JSON or an error's message may write it."""
    if character.isascii() and character.isalnum():
        return character
    point, units = (
        ord(character),
        character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split(),
    )
    digits = [f"{byte:02x}" for byte in character.encode(errors="surrogateescape")]
    entity = html.entities.codepoint2name.get(point, "apos")
    forms = [
        "".join(rf"(?:%(?:25)*|\\+x){byte}" for byte in digits),  # In addresses of addresses too.
        "".join(rf"\\+u{unit}" for unit in units),
        rf"\\+[xu]0*{point:x}",
        rf"&(?:amp;)*(?:#0*{point}|#x0*{point:x}|{entity});",
        rf"\\{{0,8}}{re.escape(character)}",
    ]
    more = {" ": [r"\+", "%(?:25)*2b", r"\s"], "'": ["''"], "\n": [r"\\+n"], "\t": [r"\\+t"]}
    return f"(?:{'|'.join(more.get(character, []) + forms)})"


class Secrets:
    def __init__(self, names: Sequence[str]) -> None:
        self._declared = list(names)
        self._values = {name: os.environ[name] for name in names if os.getenv(name, "").strip()}
        self._names = sorted(self._values, key=lambda name: -len(self._values[name]))
        groups = (f"({''.join(map(_escapes, self._values[name].strip()))})" for name in self._names)
        self._pattern = re.compile("|".join(groups) or "(?!)", re.IGNORECASE)

    def expect_maskable(self) -> None:
        for name, value in self._values.items():
            if len(value.strip()) < SHORTEST:
                raise InputError(f"{name} has under {SHORTEST} characters, too few to be masked")

    def value(self, name: str) -> str:
        if name not in self._declared:
            raise InputError(f"the site declares no secret {name!r}")
        if name not in self._values:
            raise InputError(f"the secret {name} is not in the environment")
        return self._values[name]

    def name_of(self, value: str) -> str | None:
        return next((name for name, own in self._values.items() if own == value), None)

    def environment(self) -> dict[str, str]:
        return dict(self._values)

    def masked(self, value: Any) -> Any:
        """JSON's values, with each secret's name in its place."""
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()  # A page may hold half a surrogate pair.
            return self._pattern.sub(
                lambda found: f"[{self._names[(found.lastindex or 1) - 1]}]", text
            )
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.masked(item) for item in value]
        if isinstance(value, int) and not isinstance(value, bool) and self.name_of(str(value)):
            return self.masked(str(value))
        return value
