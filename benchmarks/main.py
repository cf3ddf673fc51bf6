"""Run by scripts/bench. Prints the figures in docs/speed.md."""

import argparse
import os
import sys

import keeping
import latencies
import native
import scale
import steps
import whole_jobs
from dap_client import MINDSPORE_PYTHON
from table import HEADING

LARGEST = {
    "pytorch": [("PyTorch eager", "transformer", 8), ("PyTorch eager", "distilgpt2", 1)],
    "jax": [("jax.jit, donating", "transformer", 8)],
    "tensorflow": [("tf.function", "transformer", 8)],
}
PARTS = ["check", "F5", "breakpoints", "editor", "memory", "keeping", "scale", "native", "jobs"]

parser = argparse.ArgumentParser("scripts/bench")
parser.add_argument("--python", default=sys.executable, type=os.path.abspath, help="the models' interpreter")
parser.add_argument("--frameworks", nargs="+", choices=steps.MODES, default=list(steps.MODES))
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument(
    "--cases",
    nargs="+",
    default=[],
    help="only the training steps with these words in their titles, and without ^WORD",
)
given = parser.parse_args()
python, frameworks = given.python, given.frameworks

print(HEADING)
for part, measure in zip(PARTS, (steps.under_check, steps.under_f5, steps.with_breakpoints), strict=False):
    for framework in frameworks if part in given.parts else ():
        measure(str(MINDSPORE_PYTHON) if framework == "mindspore" else python, framework, given.cases)
# The rest have no case for it.
frameworks = [each for each in frameworks if each != "mindspore"]
if "editor" in given.parts:
    for measure in (latencies.hover, latencies.variables, latencies.node_step, latencies.pause):
        for framework in frameworks:
            measure(python, framework)
    latencies.start(python)
    if "pytorch" in frameworks:
        latencies.culprit(python)
for framework in frameworks if "memory" in given.parts else ():
    latencies.memory(python, framework, LARGEST[framework])
if "keeping" in given.parts and "tensorflow" in frameworks:
    keeping.measure(python)
if "scale" in given.parts:
    scale.measure(python, frameworks)
if "native" in given.parts and "pytorch" in frameworks:
    native.measure(python)
if "jobs" in given.parts and "pytorch" in frameworks:
    whole_jobs.measure(python)
