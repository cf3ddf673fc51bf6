"""Sets the engine up for a script, and runs that as Python itself would."""

import os
import runpy
import sys
from types import TracebackType

from tensordbg.agent.family import Branch
from tensordbg.checks.settings import DEFAULTS, Settings
from tensordbg.engine.engine import Engine
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.positions import Owner
from tensordbg.jobs.ticket import Ticket
from tensordbg.store.recording_folder import BadRecording, claim


def launch_of(ticket: Ticket) -> Launch | None:
    """Ranks may have different graphs, so each has its own place in the index."""
    script, *arguments = ticket.command
    return Launch(script, [*arguments, *filter(None, [ticket.name])]) if ticket.has_index else None


def unattended_checks(ticket: Ticket) -> Settings:
    if ticket.checks is None:
        return Settings()
    on, off, ignored = ticket.checks
    return Settings.choose([*DEFAULTS, *on], off, ignored)


def configure(engine: Engine, ticket: Ticket) -> None:
    engine.checks.script = " ".join(filter(None, [ticket.command[0], ticket.name]))
    engine.checks.configure(unattended_checks(ticket))
    if record := ticket.record:
        try:
            # The first process's folder was claimed before it started.
            engine.recorder.start((str(claim(record[0])), *record[1:]) if ticket.name else record)
        except BadRecording as problem:
            engine.host.say(str(problem))


def run(branch: Branch, is_module: bool) -> bool:
    """The script and its arguments are those of the command line. False if it has raised an error."""
    script, *_ = sys.argv = sys.argv[1:]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(script), run_name="__main__")
    except Exception as error:
        positions, whole = branch.engine.positions, error.__traceback__
        traceback: TracebackType | None = whole
        while traceback and positions.owner(traceback.tb_frame.f_code.co_filename) is Owner.HIDDEN:
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        branch.fail(error.with_traceback(whole))
        return False
    return True
