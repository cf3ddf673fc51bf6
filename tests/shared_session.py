"""One debugged process that runs script after script, since importing a framework takes seconds."""

import itertools
import subprocess
import textwrap

from dap_client import Debugger, Script

RUNNER = """
import runpy
import sys
import threading

def run(path, on_thread):
    work = threading.Thread(target=runpy.run_path, args=[path])
    work.start() or work.join() if on_thread else work.run()
    # In one write, or a logpoint's text could come before the newline.
    print("== done\\n", end="", flush=True)

for line in sys.stdin if sys.argv[1:] else ():
    run(line.strip(), False)
while not sys.argv[1:]:
    job = None
    print("", end="")  # @idle
    job and run(*job)
"""


class SharedSession(Debugger):
    """Between scripts it waits at a breakpoint. Run numbers go on from one script to the next."""

    def __init__(self, python, folder, **configuration):
        super().__init__(python)
        self._folder, self._scripts, self._plain = folder, itertools.count(), None
        self._runner = self.write_script(RUNNER)
        assert self.launch(self._runner, "idle", **configuration)._is_over()
        self.is_idle = True

    def write_script(self, *parts):
        number = next(self._scripts)
        path = self._folder / f"训练 {number}.py"
        # AutoGraph would take an equal function on the same line of another file for one that it knows.
        text = "\n" * number + "".join(textwrap.dedent(part).strip("\n") + "\n" for part in parts)
        path.write_text(text, encoding="utf-8")
        return Script(path)

    def start(self, script, *lines, nodes=(), on_thread=False):
        """An error that nothing catches needs a thread, or it would end the process."""
        self.script, self.is_idle, self.log = script, False, []
        self.statuses = self.break_on_lines(*lines) + self.break_on_nodes(*nodes)
        self.text(f"job = ({str(script.path)!r}, {on_thread})", "repl")
        self.request("continue", threadId=self.stopped["threadId"])
        self.stopped = None
        return self

    def stop(self):
        assert not self._is_over(), f"The script ended without stopping:\n{self.output}"
        return self.frames[0]

    def stops(self):
        while not self._is_over():
            yield self.frames[0]
            self.request("continue", threadId=self.stopped["threadId"])
        self._clear()

    def finish(self):
        """Continues if stopped; there must be no further stop."""
        if self.stopped:
            self.request("continue", threadId=self.stopped["threadId"])
        assert self._is_over(), f"Stopped again at {self.frames[0]}\n{self.output}"
        self._clear()
        return self.output

    @property
    def printed(self):
        return self.stdout.partition("== done")[0]

    def run_plain(self, script):
        """What the script prints with no debugger."""
        if self._plain is None:
            command = [self.python, "-u", self._runner.path, "plain"]
            self._plain = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(script.path, file=self._plain.stdin, flush=True)
        return "".join(itertools.takewhile(lambda line: line != "== done\n", self._plain.stdout))

    def close(self):
        if self._plain:
            self._plain.communicate()
        super().close()

    def _is_over(self):
        top = super().stop()
        return top.get("source", {}).get("path") == str(self._runner.path) and top["name"] == "<module>"

    def _clear(self):
        while "== done\n" not in self.stdout:
            self.event("output")
        self.break_on_lines()
        self.break_on_nodes()
        self.request("setDataBreakpoints", breakpoints=[])
        assert "A fault in tensordbg" not in self.output, self.output
        # A turn with nothing armed, which ends an eager run that the script has left open.
        self.request("continue", threadId=self.stopped["threadId"])
        assert self._is_over()
        self.is_idle = True
