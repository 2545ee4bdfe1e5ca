"""Values from the environment that only a site may see."""

import html
import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from sunward._errors import InputError

SHORTEST = 4


def _spellings(value: str) -> set[str]:
    """As a page, an address or an error's message may repeat it."""
    return {
        value,
        " ".join(value.split()),
        quote(value),
        quote(value, safe=""),
        quote_plus(value),
        quote_plus(value, safe="*").replace("~", "%7E"),  # As a browser sends a form.
        html.escape(value),
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        value.replace("'", "''"),  # YAML, in which a page is described.
    }


class Secrets:
    def __init__(self, names: Sequence[str]) -> None:
        self._declared = list(names)
        self._values = {name: os.environ[name] for name in names if os.getenv(name, "").strip()}
        self._masks = {
            spelling.lower(): f"[{name}]"
            for name, value in self._values.items()
            for spelling in _spellings(value)
        }
        longest_first = sorted(self._masks, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)", re.IGNORECASE)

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
                lambda found: self._masks.get(found[0].lower(), "[secret]"), text
            )
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.masked(item) for item in value]
        if isinstance(value, int) and not isinstance(value, bool) and self.name_of(str(value)):
            return self.masked(str(value))
        return value
