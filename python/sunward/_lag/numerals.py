"""Numbers as a spreadsheet of any country saves them."""

import re
import unicodedata
from collections.abc import Iterable

from sunward._errors import InputError

_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_EITHER = r"[1-9]\d{0,2}[.,]\d{3}"  # Its mark may come before decimals or before thousands.
_GROUPED = r"[1-9]\d{0,2}([., '\u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?"


def bare(text: str, unit: str = "") -> str:
    plain = unicodedata.normalize("NFKC", text).strip()
    return plain[: len(plain) - len(unit)].strip() if plain.lower().endswith(unit) else plain


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The one that a file's numbers show, "" if they show none, and None if they show both."""
    telling = (own for own in texts if not re.fullmatch(_EITHER, own))
    marks = {found[1] for own in telling if (found := re.fullmatch(r"\d*([.,])\d+", own))}
    return None if len(marks) > 1 else "".join(marks)


def plain_number(text: str, mark: str | None, is_whole: bool = False) -> str | None:
    """As Python writes it, or None if it is no number. `mark` is the file's decimal one."""
    if re.fullmatch(_EITHER, text):
        if not mark and (is_whole or mark is None or "," in text):
            name = "comma" if "," in text else "point"
            raise InputError(f"{text!r} has a {name} that may mean two things; leave it out")
        text = text if (mark or ".") in text else text.replace(text[-4], "")
    elif grouped := re.fullmatch(_GROUPED, text):
        text = text.replace(grouped[1], "")
    return plain if re.fullmatch(_PLAIN, plain := text.replace(",", ".")) else None
