"""Times the language server on the index of a real run: 100,000 nodes from a file of 5,000 lines."""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from dap_client import Debugger, Script
from lsp_client import LanguageClient

LAYERS, LINES, REQUESTS, VISIBLE = 100, 47, 300, 150
STEP = "        x = torch.tanh(x * {n} + 1) - x / {n}"
MAIN = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*[globals()[f"Layer{n}"]() for n in range(%d) for _ in range(5)])

    def forward(self, x):
        return self.layers(x)

with torch.no_grad():
    y = Net()(torch.ones(2, 3))
"""


def script_text():
    lines = ["import torch"]
    for layer in range(LAYERS):
        lines += [f"class Layer{layer}(torch.nn.Module):", "    def forward(self, x):"]
        lines += [*(STEP.format(n=n + 2) for n in range(LINES)), "        return x"]
    return "\n".join(lines) + MAIN % LAYERS


def seconds(action, *args):
    start = time.perf_counter()
    assert action(*args)
    return time.perf_counter() - start


def measure(folder):
    path, text, pick = folder / "large.py", script_text(), random.Random(0).randrange
    path.write_text(text)
    d = Debugger(sys.executable).launch(Script(path))
    d.finish()
    d.close()
    starts = []
    for _ in range(5):
        begun = time.perf_counter()
        server = LanguageClient(folder).show(path)
        assert server.raw_hints(path, 0, VISIBLE)
        starts.append(time.perf_counter() - begun)
        server.close()
    server = LanguageClient(folder).show(path)

    def hints():
        first = pick(LAYERS * LINES)
        return server.raw_hints(path, first, first + VISIBLE)

    def hover():
        line = 3 + pick(LAYERS) * (LINES + 3) + pick(LINES)
        return server.ask("hover", path, position={"line": line, "character": 12 + pick(25)})

    def type_and_hints():
        server.show(path, f"{text[:100_000]}{'x' * pick(1, 10**3)}{text[100_000:]}")
        return hints()

    actions = {
        f"hints for {VISIBLE} lines": hints,
        "hover": hover,
        "hover on the call of the whole model": lambda: server.hover(path, "Net()"),
        "a keystroke, then hints": type_and_hints,
        "a keystroke, then code lenses": lambda: type_and_hints() and server.ask("codeLens", path),
        "Go to Node": lambda: server.request("tensordbg/search", query=f"layers.{pick(500)}/tanh"),
    }
    print(f"{text.count(chr(10)):,} lines; {server.tree()[0]['description'].partition(',' + ' ')[0]}")
    print(
        f"From the start to the first hints: {statistics.median(starts):.2f} s, at most {max(starts):.2f} s\n"
    )
    print("| request | median | 95th percentile | slowest |\n" + "| --- " * 4 + "|")
    for title, action in actions.items():
        times = sorted(seconds(action) * 1e3 for _ in range(REQUESTS))
        figures = (times[REQUESTS // 2], times[REQUESTS * 95 // 100], times[-1])
        print(f"| {title} | " + " | ".join(f"{each:.0f} ms" for each in figures) + " |")
    server.close()


with tempfile.TemporaryDirectory() as name:
    measure(Path(name))
