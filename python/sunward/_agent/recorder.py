"""The course of `sunward agent record`."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sunward._agent import recording
from sunward._agent.actions import Step, replay
from sunward._agent.host import Host
from sunward._agent.site import toolset_of
from sunward._agent.tab import Tab
from sunward._commands import write_whole
from sunward._errors import InputError, VerificationError


class Recorder:
    def __init__(
        self, host: Host, name: str, arguments: dict[str, str], reads: dict[str, str]
    ) -> None:
        site = host.jobs.site
        for own in (name, *arguments):
            if not re.fullmatch(r"[^\W\d]\w*", own):
                raise InputError(f"{own!r} must be letters, digits and '_', as a name in Python is")
        if any(entry["name"] == name for entry in site.entries) or site.folder is None:
            raise InputError(
                f"the site has a tool {name!r} already"
                if site.folder
                else "a tool is recorded into a site's folder"
            )
        self._host, self._name, self._arguments = host, name, arguments
        self._file = site.folder / "recorded" / f"{name}.json"
        self._reads: list[Step] = [
            {"do": "read", "selector": own, "into": field} for field, own in reads.items()
        ]

    def record(
        self, tab: Tab, perform: Callable[[], list[Step]], description: str, hints: dict[str, bool]
    ) -> Path:
        """`perform` does the work once, in `tab`, and gives its steps."""
        host, secrets, before = self._host, self._host.jobs.site.secrets, tab.last
        if before is None or not before.can_open:
            raise InputError("the page that the recording starts from cannot be opened again")
        tape = host.run(self._tape(tab))
        host.run(tab.return_to(before))
        steps = recording.with_arguments(perform(), self._arguments) + self._reads
        if not steps:
            raise InputError("nothing was done on the page, so there is no tool to keep")
        if hints["readOnlyHint"] and tape.writes:
            raise InputError(
                secrets.masked(
                    f"it is not read-only, since it sends {' '.join(tape.writes[0][:2])}"
                )
            )
        try:
            answer = host.run(replay(tab.page, self._reads, {}, secrets))
            after = host.run(tab.look())
            host.run(tape.finish())
            again = host.run(host.jobs.new_tab())
            own_tape = None if hints["readOnlyHint"] else tape
            host.run(
                recording.expect_replay(
                    again, own_tape, steps, self._arguments, (before, after), answer, secrets
                )
            )
            host.run(again.close())
        except Exception as error:
            raise VerificationError(
                f"the tool does not replay, and was not kept: {host.explain(error)}"
            ) from None
        entry = recording.entry_of(self._name, description, steps, self._arguments)
        return self._keep(
            entry
            | recording.conditions_of(host.jobs.site, before, after, self._arguments)
            | {"annotations": hints}
        )

    @staticmethod
    async def _tape(tab: Tab) -> recording.Tape:
        return recording.Tape(tab)  # Playwright's listeners are added on its own thread.

    def _keep(self, entry: dict[str, Any]) -> Path:
        if self._host.jobs.site.secrets.masked(entry) != entry:
            raise InputError(
                "a secret was typed outside a password field, so the tool was not kept"
            )
        toolset_of([entry], self._file)
        self._file.parent.mkdir(exist_ok=True)
        write_whole(self._file, (json.dumps(entry, indent=2, ensure_ascii=False) + "\n").encode())
        return self._file
