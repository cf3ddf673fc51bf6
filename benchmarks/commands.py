"""Times `lt` on 10,000 tensors, and a run that keeps everything beside tfdbg's dump of the same run."""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from dap_client import Script
from prompts import Console, Terminal

GRAPHS = {"MLP, width 16": (3, 16), "MLP, width 512": (3, 512), "40 layers, width 128": (40, 128)}
ROUNDS = 15
SCRIPT = """
import shutil, sys, tempfile, time
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.debug.lib import debug_utils

tf.disable_v2_behavior()
depth, width, is_dumped = map(int, sys.argv[1:])
h = x = tf.placeholder(tf.float32, [width, width])
for _ in range(depth):
    h = tf.tanh(h @ tf.Variable(tf.random.normal([width, width], stddev=0.05)) + tf.Variable(tf.zeros(width)))
train = tf.train.GradientDescentOptimizer(0.001).minimize(tf.reduce_mean(tf.square(h - 1)))
fed = np.ones((width, width), "float32")
sess, options, dumps = tf.Session(), tf.RunOptions(), tempfile.mkdtemp()
sess.run(tf.global_variables_initializer())
if is_dumped:
    debug_utils.watch_graph(options, sess.graph, debug_urls=[f"file://{dumps}"])
for step in range(100):  # @start
    start = time.perf_counter()
    sess.run(train, {x: fed}, options)
    print("took", time.perf_counter() - start)
    shutil.rmtree(dumps, ignore_errors=True)
"""
MANY = """
import torch
with torch.no_grad():  # @start
    model = torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(10_000)])
    model(torch.ones(8, 8))
"""


def step_time(script, depth, width, how):
    ask = Terminal(sys.executable, script, str(depth), str(width), str(int(how == "dump")))
    # The filter is never passed, so each run is kept whole and none is stopped after.
    ask("run")
    ask("run -f has_inf_or_nan -fenn ." if how == "keep" else "continue")
    ask.close()
    return statistics.median(map(float, re.findall(r"took (\S+)", ask.output)[10:]))


def keeping(folder):
    (folder / "keep.py").write_text(SCRIPT)
    print("| graph | plain | tfdbg's dump adds | keeping adds | ratio |\n" + "| --- " * 5 + "|")
    for title, size in GRAPHS.items():
        plain, dump, keep = (
            step_time(Script(folder / "keep.py"), *size, how) * 1e3 for how in ("plain", "dump", "keep")
        )
        ratio = (keep - plain) / (dump - plain)
        print(f"| {title} | {plain:.2f} ms | {dump - plain:.2f} ms | {keep - plain:.2f} ms | {ratio:.2f} |")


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
    keeping(Path(name))
    listing(Path(name))
