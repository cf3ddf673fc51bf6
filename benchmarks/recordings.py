"""Records 10 GB of a real training run, and times looking at it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from dap_client import Debugger, Script
from prompts import Opened

TRAINING = """
import torch
from torch import nn
model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(512, 512), nn.ReLU())))
optimizer, x = torch.optim.Adam(model.parameters(), 1e-4), torch.randn(1024, 512)
for step in range(34):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
print((model(x) * 0).log().sum().item())
"""
LOOKING = """
import resource, sys, tensordbg
print(tensordbg.load(sys.argv[1]).run(30)["22/addmm"].sum(), resource.getrusage(0).ru_maxrss >> 10)
"""


def megabytes(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
    return sum(each.memory_info().rss for each in family) >> 20


def at_prompt(path):
    ask = Opened(path)
    for command in ("runs 30", "run", "pt 22/addmm"):
        yield megabytes(ask.process)
        ask(command)
    yield megabytes(ask.process)
    ask.close()


def in_editor(path):
    d = Debugger(sys.executable).launch(Script(path.parent / "train.py"), recording=str(path))
    d.stop()
    d.scope("Outputs")
    yield megabytes(d.process)
    d.close()


def by_load(path):
    yield int(subprocess.check_output([sys.executable, "-c", LOOKING, path]).split()[-1])


def forget_cached(path):
    for each in filter(Path.is_file, path.rglob("*")):
        with open(each, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "recording")
    Path(folder, "train.py").write_text(TRAINING)
    options = [
        "--python",
        sys.executable,
        "--record",
        path,
        "--record-runs",
        "all",
        "--record-budget",
        "20000",
    ]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tensordbg", "check", *options, "train.py"], cwd=folder, stdout=2)
    seconds, size = time.perf_counter() - start, sum(each.stat().st_size for each in path.rglob("*"))
    os.sync()
    print(f"\nRecorded {size / 1e9:.1f} GB in {seconds:.0f} s.\n\n| what | time | memory |\n|" + " --- |" * 3)
    for titles, looks in [
        (["`open`, to the culprit", "then `runs 30`", "then `run`", "then `pt` on 2 MB"], at_prompt),
        (["over DAP, to the culprit's values"], in_editor),
        (["`load` and one tensor, in a new process"], by_load),
    ]:
        trials = []
        for _ in range(5):
            forget_cached(path)
            marks = [(time.perf_counter(), 0), *((time.perf_counter(), memory) for memory in looks(path))]
            trials.append([(now - marks[n][0], memory) for n, (now, memory) in enumerate(marks[1:])])
        for title, found in zip(titles, zip(*trials, strict=True), strict=True):
            seconds, memory = map(statistics.median, zip(*found, strict=True))
            print(f"| {title} | {seconds:.2f} s | {memory} MB |")
