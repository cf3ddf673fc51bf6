"""How long the user waits in the editor, measured over DAP."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dap_client import Script
from sides import DEBUGPY, TENSORDBG, command, debugger
from table import in_turns, ratios, row, seconds

HERE, FOLDER = Path(__file__).parent, tempfile.TemporaryDirectory()
# A sample with a line in its model, and how to make random float32 elements.
SAMPLES = {
    "tensorflow": (
        "training_loop.py",
        "hidden = tf.nn.relu",
        "import tensorflow as tf",
        "tf.random.normal([{}])",
    ),
    "pytorch": ("torch_classifier.py", "hidden = torch.relu", "import torch", "torch.randn({})"),
    "jax": (
        "jax_sequence.py",
        "error = ",
        "import jax",
        "jax.random.normal(jax.random.key(0), {}).block_until_ready()",
    ),
}
LOVELY = """
import sys, time, numpy as np
from lovely_numpy import lo
x = np.random.default_rng(0).standard_normal(100_000_000, np.float32)
for _ in sys.stdin:
    start = time.perf_counter()
    str(lo(x))
    print(time.perf_counter() - start, flush=True)
"""


def script(text):
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=FOLDER.name, delete=False) as file:
        file.write(text)
    return Script(file.name)


def stopped(python, source, *lines, adapter=TENSORDBG, **options):
    d = debugger(python, adapter).launch(source, *lines, subProcess=False, **options)
    d.stop()
    return d


def peak_added(d, action):
    """In MB. Linux keeps the peak, and forgets it when told to."""
    folder = Path(f"/proc/{d.events('process')[0]['systemProcessId']}")

    def peak():
        return int((folder / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    (folder / "clear_refs").write_text("5")
    before = peak()
    action()
    return peak() - before


def hover(python, framework):
    *_, header, make = SAMPLES[framework]
    d = stopped(python, script(f"{header}\nlarge = {make.format(100_000_000)}\nprint()"), "print")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LOVELY], **pipes) as lovely:

        def theirs():
            print(file=lovely.stdin, flush=True)
            return float(lovely.stdout.readline())

        added = peak_added(d, lambda: d.text("large", "hover"))
        ours, others = in_turns([lambda: seconds(lambda: d.text("large", "hover")), theirs], 11)
    row(
        "hover on 100M elements",
        framework,
        ratios(ours, others),
        0.5,
        f"lovely-numpy {statistics.median(others) * 1e3:.0f} ms",
    )
    row("its extra memory", framework, [added], 32, unit=" MB")
    d.close()


def variables(python, framework):
    *_, header, make = SAMPLES[framework]
    lines = "".join(f"    t{n} = {make.format(1_342_177)}\n" for n in range(200))
    source = script(f"{header}\ndef f():\n{lines}    for _ in range(99):\n        print()\nf()")
    sides = [
        stopped(python, source, "print", adapter=each, capabilities={"supportsInvalidatedEvent": True})
        for each in (TENSORDBG, DEBUGPY)
    ]

    def listing(d):
        d.go()
        taken = seconds(lambda: d.scope("Locals")) * 1e3
        if d is sides[0]:
            waits.append(taken + seconds(lambda: (d.event("invalidated"), d.scope("Locals"))) * 1e3)
        return taken

    waits = []

    ours, theirs = in_turns([lambda d=d: listing(d) for d in sides], 7)
    row(
        "Variables, 200 tensors of 1 GB",
        framework,
        ours,
        100,
        f"debugpy {statistics.median(theirs):.0f} ms; summaries at {statistics.median(waits):.0f} ms",
        " ms",
    )
    for d in sides:
        d.close()


def node_step(python, framework):
    sample, line, *_ = SAMPLES[framework]
    d = stopped(python, Script(HERE.parent / "samples" / sample), {"line": line, "condition": "run > 1"})
    d.break_on_lines()

    def step():
        d.go("stepIn")
        # As the editor does, without waiting for one answer before the next question.
        frame, view = d.frames[0]["id"], {"path": str(d.script.path), "text": "\n".join(d.script.lines)}
        asked = [d.send("threads"), d.send("nodeSpan", frameId=frame, **view)]
        asked.append(d.send("inlineValues", frameId=frame, first=1, last=60, **view))
        scopes = list(d.scopes().values())[:2]
        asked += [d.send("variables", variablesReference=each["variablesReference"]) for each in scopes]
        return list(map(d.result, asked))

    row(
        "a node step, with its variables", framework, [seconds(step) * 1e3 for _ in range(21)], 50, unit=" ms"
    )
    d.close()


def pause(python, framework):
    mode = {"pytorch": "PyTorch eager", "jax": "jax.jit", "tensorflow": "tf.function"}[framework]
    text = f"from models.{framework}_models import make\nstep = make({mode!r}, 'transformer', 8)\n"
    text += "step()\nwhile True:\n    step()"
    d = stopped(python, script(text), "while", env={"PYTHONPATH": str(HERE)})
    d.break_on_lines()
    waits = []
    for _ in range(7):
        d.request("continue", threadId=d.stopped["threadId"])
        time.sleep(0.3)
        waits.append(seconds(lambda: d.go("pause")))
    row("Pause while training", framework, waits, 1, unit=" s")
    d.close()


def start(python):
    source = script("print('first line', flush=True)")

    def first_line(adapter):
        begun, d = time.perf_counter(), debugger(python, adapter).launch(source, subProcess=False)
        d.wait(lambda message: "first line" in message.get("body", {}).get("output", ""))
        waited = time.perf_counter() - begun
        d.finish()
        d.close()
        return waited

    ours, theirs = in_turns([lambda: first_line(TENSORDBG), lambda: first_line(DEBUGPY)], 7)
    added = [a - b for a, b in zip(ours, theirs, strict=True)]
    row("F5 to the first line", "added", added, 0.3, f"debugpy {statistics.median(theirs):.2f} s", " s")


def culprit(python):
    """From before the forward pass, since eager code is followed as it runs."""
    text = (HERE / "distilgpt2_step.py").read_text()
    text += "model.transformer.h[1].mlp.c_fc.weight.data *= 1e38\n"
    text += "print('go')\nmodel(tokens, labels=tokens).loss.backward()\n"
    waits = []
    for _ in range(3):
        d = stopped(python, script(text), "'go'")
        waits.append(seconds(lambda: (d.go(), d.scope("Outputs"), d.scope("Inputs"))))  # noqa: B023
        assert d.node.startswith("transformer.h.1.mlp"), d.node
        d.close()
    row("from the harm to the culprit", "distilgpt2", waits, 3, unit=" s")


def memory(python, framework, cases):
    """With no allowance for the copy of the weights that a replay needs."""
    text = f"""
import resource, sys
from models.{framework}_models import make
step = make(*sys.argv[1:])
for _ in range(12):
    step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    for case in cases:
        peaks = []
        for runner in ("", "check"):
            words = [*command(python, runner), script(text).path, *map(str, case)]
            options = {"env": os.environ | {"PYTHONPATH": str(HERE)}, "cwd": FOLDER.name, "check": True}
            peaks.append(
                int(subprocess.run(words, stdout=subprocess.PIPE, **options).stdout.split()[0]) / 1024
            )
        row("peak memory", f"{case[0]}, {case[1]}", [peaks[1] / peaks[0]], 1.15, f"{peaks[0]:.0f} MB")
