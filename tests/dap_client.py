"""A DAP client that talks to a real `tensordbg dap`, in the order in which VS Code does."""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil

PATIENCE = 120
# scripts/test makes these, with nothing of tensordbg in them. Python 3.11, with TensorFlow and JAX:
OLDER_PYTHON = Path(__file__).parent.parent / ".cache" / "older-python" / "bin" / "python"
# Python 3.15, with JAX:
NEWER_PYTHON = OLDER_PYTHON.parents[2] / "newer-python" / "bin" / "python"
# With MindSpore and the NumPy 1.26 that it needs:
MINDSPORE_PYTHON = OLDER_PYTHON.parents[2] / "mindspore" / "bin" / "python"
CAPABILITIES = {
    "clientID": "tests",
    "adapterID": "tensordbg",
    "pathFormat": "path",
    "linesStartAt1": True,
    "columnsStartAt1": True,
    "supportsVariableType": True,
    "supportsProgressReporting": True,
    "supportsRunInTerminalRequest": True,
    "supportsStartDebuggingRequest": True,
}


class Refused(Exception):
    pass


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Client:
    def __init__(self, command=(sys.executable, "-m", "tensordbg", "dap")):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.log = []
        self.spawned = []
        self._unread = []
        self._incoming = queue.Queue()
        self._numbers = itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while header := self.process.stdout.readline():
            while self.process.stdout.readline().strip():
                pass
            self._incoming.put(json.loads(self.process.stdout.read(int(header.split(b":")[1]))))
        self._incoming.put(None)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def write_message(self, message):
        body = json.dumps(message, ensure_ascii=False).encode()
        self.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def send(self, command, **arguments):
        seq = next(self._numbers)
        self.write_message({"seq": seq, "type": "request", "command": command, "arguments": arguments})
        return seq

    def wait(self, matches):
        """The first message not taken yet that matches."""
        found, deadline = next(filter(matches, self._unread), None), time.monotonic() + 2 * PATIENCE
        while found is None:
            try:
                message = self._incoming.get(timeout=PATIENCE)
            except queue.Empty:
                message = None
            assert message, f"The adapter fell silent. Output:\n{self.output}\nLast: {self.log[-3:]}"
            assert time.monotonic() < deadline, f"It did not come. Last: {self.log[-3:]}"
            self.log.append(message)
            self._unread.append(message)
            if message.get("command") == "runInTerminal" and message["type"] == "request":
                self._run_in_terminal(message)
            found = message if matches(message) else None
        self._unread.remove(found)
        return found

    def result(self, seq):
        response = self.wait(lambda message: message.get("request_seq") == seq)
        if not response["success"]:
            raise Refused(response["message"])
        return response.get("body", {})

    def request(self, command, **arguments):
        return self.result(self.send(command, **arguments))

    def event(self, *names):
        return self.wait(lambda message: message.get("event") in names)

    def events(self, name):
        return [message["body"] for message in self.log if message.get("event") == name]

    @property
    def output(self):
        return "".join(body["output"] for body in self.events("output") if body["category"] != "telemetry")

    @property
    def stdout(self):
        return "".join(body["output"] for body in self.events("output") if body["category"] == "stdout")

    def _run_in_terminal(self, request):
        arguments = request["arguments"]
        environment = os.environ | arguments.get("env", {})
        self.spawned.append(
            subprocess.Popen(arguments["args"], cwd=arguments["cwd"], env=environment, stdout=subprocess.PIPE)
        )
        reply = {"type": "response", "request_seq": request["seq"], "command": "runInTerminal"}
        self.write_message(reply | {"seq": next(self._numbers), "success": True, "body": {}})

    def close(self):
        family = psutil.Process(self.process.pid).children(True) if self.process.poll() is None else []
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        # Not `wait_procs`, which waits until an orphan that has ended is reaped.
        deadline = time.monotonic() + 10
        while (alive := list(filter(is_alive, family))) and time.monotonic() < deadline:
            time.sleep(0.02)
        for process in [*alive, *self.spawned]:
            process.kill()
        assert not alive, "The session left processes behind"


class Script:
    """A file whose lines are named by comments such as `# @loss`."""

    def __init__(self, path):
        self.path = Path(path)
        self.lines = self.path.read_text(encoding="utf-8-sig").split("\n")

    def line(self, marker):
        """Of `# @marker`, or else of the text."""
        for wanted in (
            lambda text: text.endswith((f"# @{marker}", f"// @{marker}")),
            lambda text: marker in text,
        ):
            if found := [number for number, text in enumerate(self.lines, 1) if wanted(text)]:
                return found[0]
        raise KeyError(marker)

    def column(self, marker, text):
        """In UTF-16 units, as the editor counts."""
        line = self.lines[self.line(marker) - 1]
        return len(line[: line.index(text)].encode("utf-16-le")) // 2 + 1


class Debugger(Client):
    def __init__(self, python, **options):
        super().__init__(**options)
        self.python = str(python)
        self.script = self.stopped = self.frames = None

    def launch(
        self, script, *lines, nodes=(), native=None, filters=("uncaught", "nonfinite"), **configuration
    ):
        """Sets the breakpoints and lets the script start. `native` has lines for each other file."""
        self.script = script
        self.capabilities = self.request("initialize", **CAPABILITIES | configuration.pop("capabilities", {}))
        target = {} if configuration.keys() & {"module", "recording"} else {"program": str(script.path)}
        defaults = {"python": self.python, "console": "internalConsole", "cwd": str(script.path.parent)}
        return self._start(
            self.send("launch", **target | defaults | configuration), lines, nodes, native, filters
        )

    def attach(self, script, *lines, nodes=(), filters=("uncaught", "nonfinite"), **configuration):
        self.script = script
        self.capabilities = self.request("initialize", **CAPABILITIES)
        return self._start(self.send("attach", **configuration), lines, nodes, None, filters)

    def child_configuration(self):
        """Waits until the adapter asks for a session for a child process."""
        asked = self.wait(lambda m: m["type"] == "request" and m["command"] == "startDebugging")
        reply = {
            "type": "response",
            "request_seq": asked["seq"],
            "command": "startDebugging",
            "success": True,
        }
        self.write_message(reply | {"seq": next(self._numbers)})
        return asked["arguments"]["configuration"]

    def _start(self, launch, lines, nodes, native, filters):
        def is_over(message):
            is_answer = message.get("request_seq") == launch
            # The answer to `attach` may come first.
            return (
                is_answer
                and not (message["command"] == "attach" and message["success"])
                and self._keep(message)
            )

        if (
            self.wait(lambda message: message.get("event") == "initialized" or is_over(message))["type"]
            == "event"
        ):
            self.statuses = self.break_on_lines(*lines) + self.break_on_nodes(*nodes)
            for file, markers in (native or {}).items():
                self.statuses += self.break_on_lines(*markers, script=file)
            self.request("setExceptionBreakpoints", filters=list(filters))
            self.request("configurationDone")
        self.result(launch)
        return self

    def _keep(self, message):
        self._unread.append(dict(message))
        return True

    def break_on_lines(self, *lines, script=None):
        """Each is a marker, or a dict with one as its "line"."""
        script = script or self.script
        points = [line if isinstance(line, dict) else {"line": line} for line in lines]
        points = [point | {"line": script.line(point["line"])} for point in points]
        return self.request("setBreakpoints", source={"path": str(script.path)}, breakpoints=points)[
            "breakpoints"
        ]

    def break_on_nodes(self, *nodes):
        points = [node if isinstance(node, dict) else {"name": node} for node in nodes]
        return self.request("setFunctionBreakpoints", breakpoints=points)["breakpoints"]

    def stop(self):
        """Waits for the next stop, and returns its top frame."""
        event = self.event("stopped", "terminated")
        assert event["event"] == "stopped", f"The script ended without stopping:\n{self.output}"
        self.stopped = event["body"]
        self.frames = self.request("stackTrace", threadId=self.stopped["threadId"])["stackFrames"]
        return self.frames[0]

    def go(self, command="continue"):
        self.request(command, threadId=self.stopped["threadId"])
        return self.stop()

    def enter(self, label):
        """Step Into Target."""
        targets = self.request("stepInTargets", frameId=self.frames[0]["id"])["targets"]
        [target] = [each for each in targets if each["label"].startswith(label)]
        self.request("stepIn", threadId=self.stopped["threadId"], targetId=target["id"])
        return self.stop()

    def stops(self):
        """Every remaining stop's top frame, continuing after each."""
        while (event := self.event("stopped", "terminated"))["event"] == "stopped":
            self._unread.insert(0, event)
            yield self.stop()
            self.request("continue", threadId=self.stopped["threadId"])
        self._check_end(0)

    def finish(self, exit_code=0):
        """Continues if stopped; there must be no further stop."""
        if self.stopped:
            self.request("continue", threadId=self.stopped["threadId"])
        if (event := self.event("stopped", "terminated"))["event"] == "stopped":
            self._unread.insert(0, event)
            raise AssertionError(f"Stopped again at {self.stop()}\n{self.output}")
        self._check_end(exit_code)
        return self.output

    def _check_end(self, exit_code):
        is_attached = any(each.get("command") == "attach" for each in self.log)
        assert is_attached or self.events("exited") == [{"exitCode": exit_code}], self.output
        assert "A fault in tensordbg" not in self.output, self.output

    def clear_and_finish(self):
        self.break_on_lines()
        self.break_on_nodes()
        return self.finish()

    @property
    def node(self):
        """The name of the node on top."""
        return self.frames[0]["name"].partition(" (")[0]

    @property
    def where(self):
        return self.frames[0]["name"].partition(" (")[0], self.frames[0]["line"]

    def evaluate(self, expression, context="watch", frame=0, **position):
        frame_id = self.frames[frame]["id"]
        return self.request("evaluate", expression=expression, context=context, frameId=frame_id, **position)

    def text(self, expression, context="watch", frame=0):
        return self.evaluate(expression, context, frame)["result"]

    def hover(self, name, marker, before=""):
        """On the name that follows the text `before` in the marked line."""
        column = self.script.column(marker, before + name) + len(before)
        source = {"path": str(self.script.path)}
        return self.evaluate(name, "hover", source=source, line=self.script.line(marker), column=column)[
            "result"
        ]

    def array(self, expression, frame=0):
        """The exact elements."""
        text = self.text(f"__import__('json').dumps(np.asarray({expression}).tolist())", "clipboard", frame)
        return np.array(json.loads(text[1:-1]))

    def children(self, parent):
        listed = self.request("variables", variablesReference=parent["variablesReference"])["variables"]
        return {variable["name"]: variable for variable in listed}

    def values(self, parent):
        return {name: variable["value"] for name, variable in self.children(parent).items()}

    def scopes(self, frame=0):
        return {
            scope["name"]: scope
            for scope in self.request("scopes", frameId=self.frames[frame]["id"])["scopes"]
        }

    def scope(self, name, frame=0):
        scopes = self.scopes(frame)
        assert name in scopes, f"At {self.frames[frame]}:\n{self.output}"
        return self.values(scopes[name])

    def break_on_writes(self, expression, **options):
        info = self.request("dataBreakpointInfo", name=expression, frameId=self.frames[0]["id"])
        return self.request("setDataBreakpoints", breakpoints=[{"dataId": info["dataId"], **options}])

    def inline_values(self, script=None):
        """By the marker of each line that has one, or else by its text."""
        script = script or self.script
        view = {
            "path": str(script.path),
            "text": "\n".join(script.lines),
            "first": 1,
            "last": len(script.lines),
        }
        values = self.request("inlineValues", frameId=self.frames[0]["id"], **view)["values"]
        return {script.lines[each["line"] - 1].rpartition("# @")[2].strip(): each["text"] for each in values}
