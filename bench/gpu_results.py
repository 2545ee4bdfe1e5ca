"""The file that gpu_check.py writes. It is whole at every moment, so a kill loses no result."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

NOT_FINISHED = "not finished"
_SECTIONS = "cases", "python", "link", "kernels", "races", "systems", "examples"


class Results:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._began = time.monotonic()
        self._document: Json = {"schema": 1, "finished": False} | {key: {} for key in _SECTIONS}
        file.parent.mkdir(parents=True, exist_ok=True)
        self.note()

    def __getitem__(self, section: str) -> Json:
        return dict(self._document[section])

    def note(self, **facts: Any) -> None:
        with self._lock:
            self._document |= facts
            self._write()

    def expect(self, section: str, names: Iterable[str]) -> None:
        with self._lock:
            self._document[section] |= {name: {"status": NOT_FINISHED} for name in names}
            self._write()

    def add(self, section: str, name: str, result: Json) -> None:
        with self._lock:
            self._document[section][name] = result
            self._write()
            if "message" in result:
                print(f"{result['status']}: {name}\n{result['message']}\n", flush=True)

    def finish(self) -> bool:
        """Prints a summary, and says whether there were results and all of them passed."""
        self.note(finished=True)
        counts = {key: Counter(r["status"] for r in self[key].values()) for key in _SECTIONS}
        for section, count in counts.items():
            print(
                f"{section}: {', '.join(f'{n} {status}' for status, n in count.items()) or 'none'}"
            )
        if set(counts["cases"]) == {"skipped"}:
            print("Every case was skipped, so no kernel was checked.")
        print(f"The results are in {self._file}.")
        return {status for count in counts.values() for status in count} == {"passed"}

    def _write(self) -> None:
        self._document["wall_seconds"] = time.monotonic() - self._began
        staged = self._file.with_name(self._file.name + ".part")
        staged.write_text(json.dumps(self._document, indent=1) + "\n")
        staged.replace(self._file)
