"""Two ranks under torchrun, and a job that listens for an editor."""

import contextlib
import json
import re
import statistics
import subprocess
import time
from pathlib import Path

from latencies import FOLDER, HERE, script
from sides import ENVIRONMENT, command, debugger
from steps import target_beside
from table import in_turns, ratios, row, seconds

TORCHRUN = ["torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
OPTIONS = {"env": ENVIRONMENT | {"PYTHONPATH": str(HERE)}, "cwd": FOLDER.name}
# The ranks have to agree on the number of steps, so `serve.py` will not do.
TRAINING = """
import time
first_line = time.time()
import statistics, sys, timeit
import torch.distributed as dist
from models.pytorch_models import make, own_checker

dist.init_process_group("gloo")
if sys.argv[2:]:
    own_checker()
step = make("DistributedDataParallel", sys.argv[1], 1)
taken = statistics.median(timeit.repeat(step, number=1, repeat=60)[10:])
dist.get_rank() or print("figures", first_line, taken, flush=True)
dist.destroy_process_group()
"""
LOOP = """
from models.pytorch_models import make
step = make("PyTorch eager", "transformer", 1)
step()
print("training", flush=True)
while True:
    step()
"""


def measure(python):
    for model in ("MLP", "transformer"):
        ranks(python, model)
    attaching(python)


def ranks(python, model):
    source = script(TRAINING)
    words = [str(source.path), model]

    def printed(*given):
        return subprocess.run(given, capture_output=True, text=True, check=True, **OPTIONS).stdout

    def under_f5():
        d = debugger(python).launch(source, module=TORCHRUN[0], args=[*TORCHRUN[1:], *words], **OPTIONS)
        sessions = [debugger(python).attach(source, **d.child_configuration()) for _ in range(2)]
        d.finish()
        for each in (*sessions, d):
            each.close()
        return d.stdout

    def figures(side):
        start = time.time()
        first_line, step = map(float, re.search(r"figures (\S+) (\S+)", side()).groups())
        return first_line - start, step

    sides = [
        lambda: printed(python, "-m", *TORCHRUN, *words),
        lambda: printed(python, "-m", *TORCHRUN, *words, "own checker"),
        lambda: printed(*command(python, "check"), "torchrun", *TORCHRUN[1:], *words),
        under_f5,
    ]
    rounds = in_turns([lambda side=side: figures(side) for side in sides], 3)
    (start, plain), (_, theirs), *ours = (list(zip(*each, strict=True)) for each in rounds)
    checker = statistics.median(ratios(theirs, plain))
    for what, (starts, steps) in zip(("check", "F5"), ours, strict=True):
        beside = f"{statistics.median(plain) * 1e3:.1f} ms; checker {checker:.2f}x"
        row(f"{what}, two ranks", model, ratios(steps, plain), target_beside(checker), beside)
        added = [a - b for a, b in zip(starts, start, strict=True)]
        beside = f"torchrun {statistics.median(start):.2f} s"
        row(f"{what} to a rank's first line", f"{model}, added", added, 3, beside, " s")


def attaching(python):
    source = script(LOOP)
    words = [*command(python, "run"), "--listen", "0", "--on-finding", source.path]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **OPTIONS) as job:
        next(line for line in job.stdout if line == "training\n")
        [path] = Path(FOLDER.name).glob(".tensordbg/attach-*.json")
        configuration = json.loads(path.read_text()) | {"pathMappings": []}

        def attach():
            with contextlib.closing(debugger(python)) as d:
                taken = seconds(lambda: d.attach(source, nodes=["op:relu"], **configuration).stop())
                d.request("disconnect")
            return taken

        row("attaching, to a node stop", "while training", [attach() for _ in range(5)], 1, unit=" s")
        job.terminate()
