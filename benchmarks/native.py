"""What gdb adds to a start, and how long the user waits at a native stop."""

import shutil
import statistics
import subprocess
from pathlib import Path

from dap_client import Script
from latencies import FOLDER, HERE, script
from sides import DEBUGPY, TENSORDBG, debugger
from table import in_turns, ratios, row, seconds

IMPORT = "import time\nstart = time.perf_counter()\nimport torch\nprint(time.perf_counter() - start)"
POOLING = """
import building, torch
torch.ops.load_library(building.for_pytorch("pool_pytorch.cc"))
small, large = torch.ones(40, 40), torch.randn(10_000, 10_000)
torch.ops.samples.pool(small)  # @call
torch.ops.samples.pool(large)
"""


def measure(python):
    shutil.copytree(HERE.parent / "samples" / "native", FOLDER.name, dirs_exist_ok=True)
    kernel = Script(Path(FOLDER.name, "pool_pytorch.cc"))
    importing(python, "a line", native={kernel: ["TORCH_CHECK"]})
    importing(python, "a function", nodes=["native:window_max"])
    subprocess.run([python, "pool_pytorch.py"], cwd=FOLDER.name, check=True, capture_output=True)
    at_stops(python, kernel)


def importing(python, case, **breakpoints):
    source = script(IMPORT)

    def time_under(adapter, **options):
        d = debugger(python, adapter).launch(source, subProcess=False, **options)
        d.finish()
        d.close()
        return float(d.stdout)

    ours, theirs = in_turns([lambda: time_under(TENSORDBG, **breakpoints), lambda: time_under(DEBUGPY)], 5)
    beside = f"debugpy {statistics.median(theirs):.2f} s"
    row("import torch, a native breakpoint pending", case, ratios(ours, theirs), 1.5, beside)


def at_stops(python, kernel):
    d = debugger(python).launch(script(POOLING), "call")
    d.stop()
    row(
        "attaching gdb",
        "PyTorch op",
        [seconds(lambda: d.break_on_lines("in + 2", script=kernel))],
        3,
        unit=" s",
    )
    row("the first native stop", "PyTorch op", [seconds(d.go)], 5, unit=" s")
    d.break_on_lines(script=kernel)
    steps = [1e3 * seconds(lambda: (d.go("next"), d.scope("Locals"))) for _ in range(30)]
    row("a native step, with its variables", "PyTorch op", steps, 150, unit=" ms")
    d.break_on_lines("TORCH_CHECK", script=kernel)
    d.go()
    hovers = [seconds(lambda: d.text("image", "hover")) for _ in range(3)]
    row("hover on 100M elements", "at::Tensor", hovers, 1, unit=" s")
    d.close()
