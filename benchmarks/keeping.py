"""A run that keeps every tensor, beside tfdbg's dump of the same run."""

import re
import statistics

from latencies import script
from prompts import Terminal
from table import row

GRAPHS = {"MLP, width 16": (3, 16), "MLP, width 512": (3, 512), "40 layers, width 128": (40, 128)}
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


def step_time(python, size, how):
    ask = Terminal(python, script(SCRIPT), *map(str, size), str(int(how == "dump")))
    # The filter is never passed, so each run is kept whole and none is stopped after.
    ask("run")
    ask("run -f has_inf_or_nan -fenn ." if how == "keep" else "continue")
    ask.close()
    return [float(each) * 1e3 for each in re.findall(r"took (\S+)", ask.output)[10:]]


def measure(python):
    for title, size in GRAPHS.items():
        plain, dump = (statistics.median(step_time(python, size, how)) for how in ("plain", "dump"))
        shares = [(each - plain) / (dump - plain) for each in step_time(python, size, "keep")]
        row(
            "keeping a run: added time", f"Session, {title}", shares, 0.5, f"tfdbg adds {dump - plain:.1f} ms"
        )
