"""`tensordbg run --listen`: runs the script for an editor to attach to."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from tensordbg.jobs import attach_files, loading
from tensordbg.jobs.channel import Address, Message
from tensordbg.jobs.hub import LOOPBACK, Hub, Process
from tensordbg.terminal import reports
from tensordbg.terminal.starting import CannotStart, Script
from tensordbg.terminal.supervising import supervise


def listen(script: Script, where: str, waits_at_findings: bool) -> int:
    """Returns the script's exit code."""
    address, script, how = _address(where), script.checked(), ""

    def hear(process: Process, message: Message) -> None:
        waiting = ["", f"tensordbg: Waiting for an editor {how}"] * waits_at_findings
        if "finding" in message:
            reports.print_lines(["", *reports.of_finding(message), *waiting])

    try:
        hub = Hub(address, hear)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotStart(f"Cannot listen on {where}: {reason}. With port 0, a free one is chosen.") from None
    ticket = script.ticket(hub.address, hub.token)
    ticket = replace(ticket, debugger=loading.debugpy_folder(), waits_at_findings=waits_at_findings)
    with attach_files.offered(Path(ticket.state_folder), hub.address, hub.token, ticket.command[0]) as path:
        how = f"on {address[0]}, port {hub.address[1]}. The attach configuration is in {path}"
        doing = "Running. At a finding it will wait" if waits_at_findings else "Waiting"
        print(f"tensordbg: {doing} for an editor {how}", file=sys.stderr, flush=True)
        code = supervise(
            script.plain_command(), loading.environment_to_run(ticket.code, os.environ, True), hub
        )
    if not hub.joined:
        print("tensordbg: The script ran unwatched, since Python ignored PYTHONPATH.", file=sys.stderr)
    return code if code >= 0 else 128 - code


def _address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?(\d{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise CannotStart(f"--listen takes PORT or HOST:PORT, as in 5678, not {text!r}.")
    return found[1] or found[2] or LOOPBACK, int(found[3])
