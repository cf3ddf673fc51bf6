"""Runs one line of the command language."""

import gc
import re
from collections.abc import Callable, Iterable

from tensordbg.commands import breakpoints, datasets, general, health, nodes, recordings, running, sources
from tensordbg.commands.files import writing
from tensordbg.commands.output import Line, line, plain, text_of
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.session import Reply, Session
from tensordbg.commands.syntax import COMMANDS, PREFIX, CommandError, regex
from tensordbg.engine.injection import CannotInject
from tensordbg.engine.orders import FilterError
from tensordbg.engine.ports import NoPreview
from tensordbg.engine.triggers import describe_error
from tensordbg.store.recording_folder import BadRecording
from tensordbg.tensors.text import counted, visible

# Importing a family declares its commands.
_FAMILIES = (breakpoints, datasets, general, health, nodes, recordings, running, sources)
_CONTEXT_LINES = 2


class Interpreter:
    def __init__(self, session: Session) -> None:
        self.prompt = Prompt(session)
        self._last: list[Line] = []
        self._search: tuple[re.Pattern[str], int] | None = None

    def execute(self, text: str) -> Reply:
        """Never raises: what goes wrong is one line of the reply."""
        self.prompt.motion = None
        reply = self._safely(lambda: self._run(text.strip().removeprefix(PREFIX).lstrip()))
        if self.prompt.motion:
            self.prompt.leave()
        return reply._replace(motion=self.prompt.motion)

    def arrival(self) -> Reply:
        return self._safely(lambda: self._remember(running.arrival(self.prompt)))

    def _safely(self, work: Callable[[], list[Line]]) -> Reply:
        # A long listing would set off a full collection, which takes longer than the listing.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return Reply([[(visible(text), style) for text, style in each] for each in work()])
        except (CommandError, CannotInject, FilterError, BadRecording, NoPreview) as error:
            message = str(error)
        except KeyboardInterrupt:
            message = "Interrupted."
        except (Exception, SystemExit) as error:
            message = describe_error(error)
        finally:
            if was_collecting:
                gc.enable()
        self.prompt.motion = None
        return Reply([line(visible(" ".join(message.split("\n"))), "error")], has_failed=True)

    def _run(self, text: str) -> list[Line]:
        if text.startswith("/"):
            return self._find(text[1:])
        if text.startswith("@"):
            return self._go_to(text[1:])
        name, rest = re.split(r"\s+|$", text, maxsplit=1)
        command = general.find(name)
        if rest in ("-h", "--help"):
            command, rest = COMMANDS["help"], name
        flags, file = command.read(rest)
        lines = self._remember(command.action(self.prompt, flags))
        if file is None:
            return lines
        with writing(file) as stream:
            stream.write(f"{plain(lines)}\n".encode(errors="backslashreplace"))
        return [line(f"Wrote {counted(len(lines), 'line')} to {file}.")]

    def _remember(self, lines: Iterable[Line]) -> list[Line]:
        self._last, self._search = list(lines), self._search and (self._search[0], -1)
        return self._last

    def _go_to(self, text: str) -> list[Line]:
        if self.prompt.printout is None:
            raise CommandError(
                "@ goes to an element of the last tensor, and none has been printed at this stop."
            )
        if not re.fullmatch(r"\s*\[?\s*-?\d+(\s*,\s*-?\d+)*\s*\]?", text):
            raise CommandError("@ takes an index, as in @[10,0] or @10,0.")
        return self.prompt.printout.around(tuple(map(int, re.findall(r"-?\d+", text))), self.prompt.width)

    def _find(self, text: str) -> list[Line]:
        if not (text or self._search):
            raise CommandError("There is no search to go on with. Begin one with /REGEX.")
        pattern, previous = (regex(text), -1) if text or not self._search else self._search
        found = [number for number, each in enumerate(self._last) if pattern.search(text_of(each))]
        if not found:
            raise CommandError(f"The last output has no match for {pattern.pattern}.")
        number = next((each for each in found if each > previous), found[0])
        self._search, whole = (pattern, number), text_of(self._last[number])
        match = pattern.search(whole)
        assert match
        around = (
            self._last[max(number - _CONTEXT_LINES, 0) : number],
            self._last[number + 1 :][:_CONTEXT_LINES],
        )
        return [
            line(f"Match {found.index(number) + 1} of {len(found)}, on line {number + 1}", "heading"),
            *([("  ", ""), *each] for each in around[0]),
            [("> ", "mark"), (whole[: match.start()], ""), (match[0], "mark"), (whole[match.end() :], "")],
            *([("  ", ""), *each] for each in around[1]),
        ]
