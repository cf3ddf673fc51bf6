"""The main program of the process in which a recording is open, at a terminal or under debugpy."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from tensordbg.agent.terminal_host import TerminalHost
from tensordbg.commands.live import LiveSession
from tensordbg.engine.engine import Engine
from tensordbg.recordings.opening import open_contents
from tensordbg.recordings.player import Player
from tensordbg.store.files import STATE_FOLDER
from tensordbg.store.recording_folder import BadRecording


def start(address: str, path: str) -> None:
    host = TerminalHost(address, Path(STATE_FOLDER).absolute(), None)
    play(host.engine, host.session, path, lambda: True)


def play(engine: Engine, session: LiveSession, path: str, is_attached: Callable[[], bool]) -> None:
    # TensorFlow is loaded only to read its dumps.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        session.player = Player(engine, open_contents(path))
    except BadRecording as problem:
        print(problem, file=sys.stderr, flush=True)
        os._exit(2)
    session.player.play(is_attached)
