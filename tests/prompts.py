"""The two places where commands are typed, behind one interface."""

import re
import subprocess
import sys

from dap_client import Debugger, Refused

PROMPT = b"tensordbg> "
MOTIONS = {"run", "step", "next", "back", "continue"}


def column(listing, name):
    """The cells under a heading, in a table whose text columns are aligned to the left."""
    lines = listing.split("\n")
    heading = next((n for n, line in enumerate(lines) if re.search(rf"  {name}(  |$)", line)), None)
    if heading is None:
        return []
    start = re.search(rf"  {name}(  |$)", lines[heading]).start() + 2
    return [
        line[start:].split("  ")[0]
        for line in lines[heading + 1 :]
        if re.match(r" *[-\d]\S* +\S", line) and "could not" not in line
    ]


class Terminal:
    """A real `tensordbg run` with pipes."""

    def __init__(self, python, script, *arguments, target=None):
        command = [sys.executable, "-m", "tensordbg", "run", "--python", python]
        self._start([*command, *(target or [script.path.name]), *arguments], script.path.parent)

    def _start(self, command, folder):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE) | {"stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, cwd=folder, **pipes)
        self.output = ""
        self.greeting = self._read()

    def __call__(self, command):
        self.process.stdin.write(f"{command}\r\n".encode())
        self.process.stdin.flush()
        return self._read().partition("\n")[2].rstrip("\n")

    def finish(self):
        self("continue")
        assert not self._is_at_prompt, f"Stopped again:\n{self.output}"
        assert self.process.wait() == 0, self.output
        return self.output

    def close(self):
        self.process.communicate(timeout=60)

    def _read(self):
        data = b""
        while not data.endswith(PROMPT) and (more := self.process.stdout.read1()):
            data += more
        self._is_at_prompt = data.endswith(PROMPT)
        text = data.removesuffix(PROMPT).decode()
        self.output += text
        assert "A fault in tensordbg" not in text, text
        return text


class Opened(Terminal):
    """A real `tensordbg open` with pipes."""

    def __init__(self, path, python=sys.executable):
        self._start([python, "-m", "tensordbg", "open", path.name], path.parent)


class Console:
    """The Debug Console of a real session, which begins at a Python stop on the line marked `start`."""

    def __init__(self, python, script):
        self.d = Debugger(python).launch(script, "start")
        self.d.stop()
        self.d.break_on_lines()

    def __call__(self, command):
        d, seen = self.d, len(self.d.output)
        try:
            text = d.text(command, "repl")
        except Refused as refusal:
            return str(refusal)
        if command.split()[0].removeprefix(":") not in MOTIONS:
            return text
        d.event("continued")
        d.stop()
        return (
            d.output[seen:].rstrip("\n")
            if "after" in d.stopped.get("description", "")
            else d.stopped["description"]
        )

    def finish(self):
        self.d.text("continue", "repl")
        self.d.stopped = None
        return self.d.finish()

    def close(self):
        self.d.close()
