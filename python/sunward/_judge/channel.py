"""Requests on standard input and replies on standard output, as judge/contest/worker.h has them."""

import array
import os
import struct
import traceback
from collections.abc import Iterable


class Failure(Exception):
    """Has one of SOL-ExecBench's statuses, and a word for the cause."""

    def __init__(self, status: str, cause: str, message: str) -> None:
        super().__init__(f"{status} {cause}\n{message}")


def describe(error: BaseException) -> str:
    """Its last frames outside this package."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if "sunward/_" not in frame.filename][-4:]
    return "".join(report.format(chain=False))[-3000:].rstrip()


def pack(words: Iterable[int]) -> bytes:
    return array.array("q", words).tobytes()


class Channel:
    def __init__(self) -> None:
        """Whatever is printed goes to standard error from here on."""
        self._file = os.dup(1)
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._send(b"sunward\n")

    def word(self) -> int:
        return int(struct.unpack("q", self._receive(8))[0])

    def text(self) -> bytes:
        return self._receive(self.word())

    def reply(self, data: bytes = b"", *, succeeded: bool = True) -> None:
        self._send(struct.pack("qq", succeeded, len(data)) + data)

    def fail(self, failure: Failure) -> None:
        self.reply(str(failure).encode(errors="replace"), succeeded=False)

    def _receive(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := os.read(self._file, count - len(data))):
                os._exit(1)
            data += more
        return data

    def _send(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._file, data) :]
