"""Commands in the Debug Console, where Python stays Python."""

import ast
import builtins
import re
from types import FrameType

from tensordbg.commands.completion import complete
from tensordbg.commands.interpreter import Interpreter
from tensordbg.commands.live import LiveSession
from tensordbg.commands.output import plain
from tensordbg.commands.syntax import COMMANDS, PREFIX
from tensordbg.engine import syntax
from tensordbg.engine.engine import Engine
from tensordbg.engine.expressions import Context
from tensordbg.views.panels import Panels


class Console:
    def __init__(self, engine: Engine) -> None:
        self.session = LiveSession(engine)
        self._interpreter = Interpreter(self.session)
        self.panels = Panels(self._interpreter.prompt)
        self._editors_level = 0

    def execute(self, text: str, context: Context, frame: int | FrameType) -> dict[str, object] | None:
        """None if the text is Python. The frame is the one selected in the editor: a node's, or Python's."""
        text = text.strip()
        if not (text.startswith(PREFIX) or _is_command(text, context)):
            return None
        self._follow_editor(frame)
        reply = self._interpreter.execute(text)
        return {"text": plain(reply.lines), "motion": reply.motion, "hasFailed": reply.has_failed}

    def complete(self, text: str) -> tuple[int, list[str]]:
        return complete(self._interpreter.prompt, text.lstrip().removeprefix(PREFIX))

    def arrival(self) -> str:
        return plain(self._interpreter.arrival().lines)

    def leave(self) -> None:
        self._interpreter.prompt.leave()
        self.panels.leave()
        self._editors_level = 0

    def _follow_editor(self, frame: int | FrameType) -> None:
        """`up` and `down` hold until the user selects another frame there."""
        stop, running = self.session.stop, list(self.session.python_frames())
        if not isinstance(frame, int):
            frame = (len(stop.frames()) if stop else 0) + (running.index(frame) if frame in running else 0)
        if frame != self._editors_level:
            self._interpreter.prompt.level = self._editors_level = frame


def _is_command(text: str, context: Context) -> bool:
    name, rest = re.split(r"\s+|$", text, maxsplit=1)
    if "\n" in text or not (name in COMMANDS or text.startswith(("/", "@"))):
        return False
    try:
        statements = getattr(syntax.parse(text, "exec").tree, "body", [])
    except SyntaxError:
        # Python that has a slip in it, such as `step = (`, should get Python's complaint.
        return not rest.startswith(("=", "+=", "-=", ","))
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr) or _is_scripts(name, context):
        return False
    # `run == 3` and `eval (text)` are Python, and `run`, `run -n` and `help` are commands.
    has_meaning = name in syntax.NODE_WORDS or hasattr(builtins, name)
    return not has_meaning or not rest or re.match(r"--?[a-z]", rest) is not None


def _is_scripts(name: str, context: Context) -> bool:
    try:
        context.names.lookup(name)
    except KeyError:
        return name in context.scratch
    return True
