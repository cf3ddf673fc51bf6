"""At ten times the size, time and memory are to grow no more than ten times."""

import subprocess

from latencies import FOLDER, peak_added, script, stopped
from sides import command
from table import row, seconds

# A tenth more than the job has grown, for noise.
LINEAR = 11
NODES = """
import torch
x = torch.ones(4)
with torch.no_grad():  # @start
    for _ in range({size} // 2):
        x = x.sin() + 1
print()  # @end
"""
GRAPH = """
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
x = start = tf.placeholder(tf.float32, [4])
for _ in range({size}):  # @start
    x = tf.raw_ops.Sin(x=x)
tf.Session().run(tf.identity(x, "last"), {{start: [1, 2, 3, 4]}})
"""
RUNS = """
import resource, time, torch
model = torch.nn.Linear(4, 4)
optimizer, start = torch.optim.SGD(model.parameters(), 0.01), time.perf_counter()
for _ in range({size}):
    optimizer.zero_grad()
    model(torch.ones(4)).square().sum().backward()
    optimizer.step()
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def grown(case, measure, size):
    """`measure` gives seconds and megabytes."""
    small, large = measure(size // 10), measure(size)
    row(
        "time at ten times the size",
        case,
        [large[0] / small[0]],
        LINEAR,
        f"{small[0]:.2f} s to {large[0]:.2f} s",
    )
    # Less than this is the allocator's noise.
    growth = max(large[1], 16) / max(small[1], 16)
    row("memory at ten times the size", case, [growth], LINEAR, f"{small[1]:.0f} MB to {large[1]:.0f} MB")


def costs(d, action):
    times = []
    added = peak_added(d, lambda: times.append(seconds(action)))
    d.close()
    return times[0], added


def eager_nodes(python, size):
    d = stopped(python, script(NODES.format(size=size)), "start", "end")
    d.break_on_nodes({"name": "*", "condition": "out is None"})
    return costs(d, d.go)


def graph_nodes(python, size):
    d = stopped(python, script(GRAPH.format(size=size)), "disable_v2")
    d.break_on_nodes("last")
    return costs(d, lambda: (d.go(), d.request("graphView", action="draw", frameId=d.frames[0]["id"])))


def runs(python, size):
    words = [*command(python, "check"), script(RUNS.format(size=size)).path]
    return [
        *map(
            float,
            subprocess.run(words, stdout=subprocess.PIPE, cwd=FOLDER.name, check=True).stdout.split()[:2],
        )
    ]


def breakpoints(python, size):
    d = stopped(python, script(NODES.format(size=2000)), "start", "end")
    return costs(d, lambda: (d.break_on_nodes(*(f"layer_{n}/add" for n in range(size))), d.go()))


def tensor(python, size):
    text = f"import numpy as np\nx = np.random.default_rng(0).random({size}, np.float32)\nprint()"
    d = stopped(python, script(text), "print")
    return costs(d, lambda: d.text("x", "hover"))


def measure(python, frameworks):
    if "pytorch" in frameworks:
        grown("100,000 eager nodes, watched", lambda size: eager_nodes(python, size), 100_000)
        grown("100,000 runs", lambda size: runs(python, size), 100_000)
        grown("1,000 breakpoints", lambda size: breakpoints(python, size), 1000)
    if "tensorflow" in frameworks:
        grown(
            "a graph of 100,000 nodes, built, stepped and drawn",
            lambda size: graph_nodes(python, size),
            100_000,
        )
    grown("hover on 1G elements", lambda size: tensor(python, size), 10**9)
