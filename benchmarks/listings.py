"""Times `lt` on 10,000 tensors."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from dap_client import Script
from prompts import Console, Terminal

ROUNDS = 15
MANY = """
import torch
with torch.no_grad():  # @start
    model = torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(10_000)])
    model(torch.ones(8, 8))
"""


def listing(folder):
    (folder / "many.py").write_text(MANY)
    print("\n| `lt` on 10,000 tensors | first | median |\n| --- | --- | --- |")
    fronts = {"piped": Terminal, "in colour": Terminal, "in the Debug Console": Console}
    for title, front in fronts.items():
        os.environ["FORCE_COLOR"] = "1" * (title == "in colour")
        ask, times = front(sys.executable, Script(folder / "many.py")), []
        ask("run")
        for _ in range(ROUNDS):
            start = time.perf_counter()
            assert ask("lt").count("\n") > 10_000
            times.append((time.perf_counter() - start) * 1e3)
        print(f"| {title} | {times[0]:.0f} ms | {statistics.median(times):.0f} ms |")
        ask.close()


with tempfile.TemporaryDirectory() as name:
    listing(Path(name))
