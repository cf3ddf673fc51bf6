"""Prints the figures in docs/speed.md. Run by scripts/bench."""

import statistics
import sys
import time
from pathlib import Path

from dap_client import Debugger, Script
from sides import DEBUGPY, TENSORDBG, Side, under_debugger

HERE = Path(__file__).parent
WORKLOADS = {
    "tensorflow": ["Session", "tf.function", "tf.function, any batch size", "Keras fit", "TensorFlow eager"],
    "pytorch": ["PyTorch eager", "PyTorch eager, transformer", "PyTorch inference", "torch.compile"],
    "jax": ["jax.jit", "JAX eager"],
}
# A sample, a line in its model, a name on that line, and how to make 100M float32 elements.
SAMPLES = {
    "tensorflow": ("training_loop.py", "hidden = tf.nn.relu", "hidden", "tf.random.uniform([100_000_000])"),
    "pytorch": ("torch_classifier.py", "hidden = torch.relu", "hidden", "torch.rand(100_000_000)"),
    "jax": ("jax_sequence.py", "error = ", "error", "jax.random.uniform(keys[0], 100_000_000)"),
}
WIDTHS = [16, 256]
PAIRS, ROUNDS, SECONDS = 5, 10, 0.1


def step_times(python, framework):
    rows = {(name, width): ([], [], []) for name in WORKLOADS[framework] for width in WIDTHS}
    for _ in range(PAIRS):
        starts = (under_debugger(python, each, ["uncaught"]) for each in (DEBUGPY, TENSORDBG))
        plain, ours = (Side(start, [f"{framework}_steps"]) for start in starts)
        for case, (bases, ratios, firsts) in rows.items():
            firsts.append(ours.time(case, 0) / plain.time(case, 0))
            rounds = []
            for number in range(ROUNDS):
                order = (plain, ours) if number % 2 else (ours, plain)
                times = {side: side.time(case, SECONDS) for side in order}
                bases.append(times[plain])
                rounds.append(times[ours] / times[plain])
            ratios.append(statistics.median(rounds))
        plain.close()
        ours.close()
    print("| workload | width | plain debugpy | ratio | range | first call |\n|" + " --- |" * 6)
    for (name, width), (bases, ratios, firsts) in rows.items():
        base, ratio, first = map(statistics.median, (bases, ratios, firsts))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {width} | {base * 1e3:.2f} ms | {ratio:.2f} | {spread} | {first:.2f} |")


def latencies(python, framework):
    def milliseconds(action):
        times = []
        for _ in range(11):
            start = time.perf_counter()
            action()
            times.append(time.perf_counter() - start)
        return f"{statistics.median(times) * 1e3:.0f} ms"

    sample, line, name, large = SAMPLES[framework]
    d = Debugger(python).launch(Script(HERE.parent / "samples" / sample), {"line": line, "condition": "run"})
    d.stop()
    d.text(f"large = {large}", "repl")
    actions = {
        "hover on a small tensor": lambda: d.hover(name, line),
        "hover on 100M float32 elements": lambda: d.text("large", "hover"),
        "Step Into, with the new stack": lambda: d.go("stepIn"),
        "Continue to the line's next result": d.go,
    }
    print("| action | time |\n| --- | --- |")
    for title, action in actions.items():
        print(f"| {title} | {milliseconds(action)} |")
    d.clear_and_finish()
    d.close()


for framework in sys.argv[2:]:
    print(f"\n{framework} in {sys.argv[1]}\n")
    step_times(Path(sys.argv[1]).absolute(), framework)
    print()
    latencies(Path(sys.argv[1]).absolute(), framework)
