"""`tensordbg check`: runs the script, and reports how that ended."""

import json
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

from tensordbg.jobs.channel import Message
from tensordbg.jobs.hub import Hub, Process
from tensordbg.store.findings import record_from
from tensordbg.terminal.reports import of_finding, print_lines
from tensordbg.terminal.starting import CannotStart, Script, own_rank
from tensordbg.terminal.supervising import supervise

CLEAN, FOUND, UNSURE = 0, 1, 3
_SECONDS_TO_GO_QUIET = 2


class _Outcome:
    """Of all the job's processes."""

    def __init__(self) -> None:
        self.hub = Hub(hear=self._hear)
        self.found: Message | None = None
        # All that each has said.
        self.said: dict[Process, Message] = {}
        self._lock = threading.Lock()

    def doubt(self, code: int) -> str:
        """Why no finding does not mean that the script is clean."""
        said = list(self.said.values())
        has_ended = any(not process.name and "children" in each for process, each in self.said.items())
        if code or not has_ended:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
            return f"the script {how if code else 'ended abruptly'}"
        if failed := [process.name for process, each in self.said.items() if each.get("has_failed")]:
            return f"{failed[0]} failed"
        is_one_missing = sum(each.get("children", 0) for each in said) > self.hub.joined - 1
        is_blind = is_one_missing or any(each.get("has_blind_spots") for each in said)
        if is_blind or any(each.get("has_framework") for each in said):
            return "part of the script went unwatched" * is_blind
        return "the script imported no supported framework, so nothing was checked"

    def _hear(self, process: Process, message: Message) -> None:
        with self._lock:
            # When one rank fails, the others get errors that are not their fault.
            has_failed = any(each.get("has_failed") for each in self.said.values())
            self.said.setdefault(process, {}).update(message)
            if "finding" not in message:
                return
            is_first = not (self.found or (has_failed and message["finding"]["check"] == "error"))
            self.found = message if is_first else self.found
        others = [each for each in self.hub.processes if each is not process and is_first]
        for each in others:
            each.channel.send(order="end")
        deadline = time.monotonic() + _SECONDS_TO_GO_QUIET
        while time.monotonic() < deadline and not all(map(self._is_quiet, others)):
            time.sleep(0.01)
        process.channel.send(order="end")

    def _is_quiet(self, process: Process) -> bool:
        return process not in self.hub.processes or not {"is_quiet", "children"}.isdisjoint(
            self.said.get(process, ())
        )


def check_script(script: Script, json_path: str | None) -> int:
    """Returns the exit code."""
    script, outcome = script.checked(), _Outcome()
    if json_path and (rank := own_rank()):
        json_path = f".rank-{rank}".join(os.path.splitext(json_path))
    # Better to fail now than after a night's training.
    _write_json(json_path, None)
    ticket = replace(script.ticket(outcome.hub.address, outcome.hub.token), children="pools too")
    environment = os.environ | {"TENSORDBG_TICKET": json.dumps(ticket.fields)}
    code = supervise(
        script.command("tensordbg.agent.check_start", script.is_module), environment, outcome.hub
    )
    if outcome.found:
        print_lines(["", *of_finding(outcome.found)])
        _write_json(json_path, outcome.found)
        return FOUND
    doubt = outcome.doubt(code)
    print_lines([f"tensordbg: No finding{doubt and f', but {doubt}'}."])
    return UNSURE if doubt else CLEAN


def _write_json(path: str | None, found: Message | None) -> None:
    try:
        if path:
            Path(path).write_text(
                json.dumps({"findings": [_listed(found)] if found else []}, indent=2) + "\n"
            )
    except OSError as error:
        raise CannotStart(f"Cannot write {path}: {error.strerror}.") from None


def _listed(found: Message) -> Message:
    record = record_from(found["finding"])
    listed = {
        "check": record.check,
        "node": record.culprit.node,
        "op": record.op,
        "pass": record.pass_,
        "run": record.run,
        "file": record.culprit.span and record.culprit.span.file,
        "line": record.culprit.line or None,
        "message": record.message,
    }
    return listed | ({} if found["rank"] is None else {"rank": found["rank"]})
