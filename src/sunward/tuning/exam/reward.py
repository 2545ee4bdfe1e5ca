"""The reward for a reply to one record of questions.jsonl, as Sunward's exam marks it."""

import re


def reward(record: dict[str, object], reply: str) -> float:
    """1 if the line after the reply's last "ANSWER:", or else its first line, is right; or 0."""
    given = reply.lower().rpartition("answer:")[2].lstrip(" \t\r\n*").partition("\n")[0]
    given = re.sub(r"[ \t\r*`$,_()]", "", given).removesuffix(".").removesuffix("bytes")
    return float(given == str(record["answer"]).lower())
