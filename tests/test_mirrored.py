"""`tf.distribute.MirroredStrategy` on two logical CPUs: in a function, eagerly, and under Keras."""

import numpy as np
import pytest

from checks.checking import assert_stopped_as_marked, check, finding_of

pytestmark = pytest.mark.xdist_group("mirrored")

PRELUDE = """
import keras, numpy as np, tensorflow as tf
if not hasattr(tf, "strategy"):
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    tf.strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    tf.get_logger().setLevel("ERROR")
strategy = tf.strategy
keras.utils.set_random_seed(0)
data = np.arange(1, 25, dtype="float32").reshape(8, 3) / 8
def dataset(columns):
    options = tf.data.Options()
    # With it, TensorFlow may take a minute to free an old iterator.
    options.autotune.enabled = False
    return tf.data.Dataset.from_tensor_slices(columns).batch(4).with_options(options)
def batches():
    return strategy.experimental_distribute_dataset(dataset(data))
"""
DATA = np.arange(1, 25).reshape(2, 2, 2, 3) / 8

LOOP = """
with strategy.scope():
    w = tf.Variable(tf.fill((3, 2), 0.5), name="w")
    on_read, summed = tf.VariableSynchronization.ON_READ, tf.VariableAggregation.SUM
    seen = tf.Variable(0.0, synchronization=on_read, aggregation=summed)
    optimizer = keras.optimizers.SGD(0.01)
    optimizer.build([w])
def penalty(h):
    logs = tf.math.log(h)  # @log
    return tf.reduce_sum(logs)  # @sum
def step(x):
    with tf.GradientTape() as tape:
        h = tf.raw_ops.MatMul(a=x, b=w, name="hidden")  # @hidden
        loss = penalty(h)  # @loss
    gradient = tape.gradient(loss, w)
    optimizer.apply_gradients([(gradient, w)])  # @apply
    seen.assign_add(tf.reduce_sum(x))  # @seen
    return loss
@compiled
def train(batch):
    losses = strategy.run(step, (batch,))  # @run
    return strategy.reduce("SUM", losses, axis=None)  # @reduce
for count, batch in enumerate(batches()):
    print(train(batch).numpy().tobytes())  # @train
print([each.numpy().tobytes() for each in (*w.values, *seen.values)])  # @end
"""

FIT = """
class Root(keras.Layer):
    def call(self, x):
        root = tf.sqrt(x)  # @root
        return root
with strategy.scope():
    layers = [Root(name="root"), keras.layers.Dense(2, name="dense")]  # @dense
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dropout(0.3)], name="net")
    model.compile("sgd", "mse", run_eagerly=compiled is not tf.function)
model.fit(dataset((data, data[:, :2])), shuffle=False, verbose=0)  # @fit
print([each.tobytes() for each in model.get_weights()])
"""


# Traced before any replica calls it, so its nodes cannot know theirs.
SHARED = LOOP.replace(
    "def step(x):",
    "penalty = tf.function(penalty).get_concrete_function(tf.TensorSpec((2, 2)))\ndef step(x):",
)


class Mode:
    def __init__(self, d, is_compiled):
        self.d, self.is_compiled = d, is_compiled

    def script(self, text, change="pass"):
        header = f"compiled = {'tf.function' if self.is_compiled else 'lambda function: function'}"
        return self.d.write_script(PRELUDE, header, change, text)

    def result(self, marker):
        """In eager code, a breakpoint at a line's result takes a node word."""
        return {"line": marker, "condition": "" if self.is_compiled else "$run"}


@pytest.fixture(params=["function", "eager"])
def mode(request, d):
    return Mode(d, request.param == "function")


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def replica(d):
    return d.scope("Node").get("replica")


def expected_steps():
    """For each step, the weights and each replica's batch and gradient."""
    w = np.full((3, 2), 0.5)
    for shares in DATA:
        gradients = [x.T @ (1 / (x @ w)) for x in shares]
        yield w, shares, gradients
        w = w - 0.01 * sum(gradients)


@pytest.mark.parametrize("text", [LOOP, long(FIT)], ids=["loop", "fit"])
def test_a_healthy_run_is_left_as_it_is(d, mode, text):
    script = mode.script(text)
    assert "tensordbg:" not in d.start(script).finish()
    assert d.printed == d.run_plain(script)


def test_breakpoints_stop_on_each_replica_with_its_values(d, mode):
    script = mode.script(LOOP)
    d.start(script, mode.result("log"), nodes=["hidden", "op:CollectiveReduceV2"])
    runs = []
    for w, shares, gradients in expected_steps():
        for number, x in enumerate(shares):
            d.go() if d.stopped else d.stop()
            assert d.where == ("replica_1/" * number + "hidden", script.line("hidden"))
            assert replica(d) == str(number)
            np.testing.assert_allclose(d.array("x"), x)
            assert d.hover("x", "hidden").startswith(f"f32[2,3] {x.astype('f').tolist()}")
            # The other replica has been there already.
            assert d.hover("logs", "sum") == "not computed yet"
            assert d.go()["line"] == script.line("log")
            np.testing.assert_allclose(d.array("logs"), np.log(x @ w), rtol=1e-5)
            assert d.hover("h", "hidden") == d.text("h")
            runs.append(d.text("$run"))
        for _ in range(2 if mode.is_compiled else 1):
            assert d.go()["line"] == script.line("apply")
            assert (d.scope("Node")["pass"], replica(d)) == ("update", None)
            total = d.array("$out" if mode.is_compiled else "$out[1]")
            np.testing.assert_allclose(total.ravel(), sum(gradients).ravel(), rtol=1e-5)
            runs.append(d.text("$run"))
    d.finish()
    assert [runs.count(each) for each in dict.fromkeys(runs)] == [len(runs) // 2] * 2
    assert d.printed == d.run_plain(script)


@pytest.mark.long
def test_a_line_stops_once_for_each_time_that_it_runs(d, mode):
    script = mode.script(LOOP)
    d.start(script, *map(mode.result, ["apply", "run"]))
    apply, run = ([status["id"]] for status in d.statuses)
    assert [d.stopped["hitBreakpointIds"] for _ in d.stops()] == [apply, apply, run] * 2
    assert "looked like graph code" not in d.output


def test_steps_go_from_one_replica_to_the_next(d, mode):
    script = mode.script(LOOP)
    d.start(script, nodes=["hidden"]).stop()
    d.break_on_nodes()
    visited = []
    while d.go("next")["line"] not in map(script.line, ["run", "reduce"]):
        visited.append((d.frames[0]["line"], replica(d)))
    for marker in ("log", "seen"):
        assert [n for line, n in dict.fromkeys(visited) if line == script.line(marker)] == ["0", "1"]
    assert (script.line("hidden"), "1") in visited
    d.finish()
    assert d.printed == d.run_plain(script)


def test_summaries(d):
    script = Mode(d, True).script(LOOP)
    d.start(script, "reduce", "end").stop()
    [(w, shares, _), (later, *_)] = expected_steps()
    losses = d.evaluate("losses")
    assert losses["result"].startswith("f32[] on each of 2 replicas [")
    for number, x in enumerate(shares):
        shown = d.values(losses)[f"replica {number}"]
        assert float(shown.split()[1]) == pytest.approx(np.log(x @ w).sum())
    assert d.text("w").endswith("(mirrored on 2 replicas)")
    np.testing.assert_allclose(d.array("w"), later, rtol=1e-5)
    d.go(), d.go()
    names = d.scope("Globals")
    assert names["seen"] == f"f32[] on each of 2 replicas {DATA.sum(axis=(0, 2, 3)).tolist()}"
    assert names["batch"].startswith("f32[2,3] on each of 2 replicas ∈[1.62, 3]")
    d.clear_and_finish()


@pytest.mark.parametrize("mode", ["function", long("eager")], indirect=True)
def test_keras_stops_on_each_replica(d, mode):
    script = mode.script(FIT)
    d.start(script, nodes=[{"name": "net*/root*/Sqrt", "condition": "len(out) == 2"}])
    shares = [(replica(d), frame["line"], d.array("x")) for frame in d.stops()]
    assert [each[:2] for each in shares] == [(n, script.line("root")) for n in "0101"]
    np.testing.assert_allclose([each[2] for each in shares], DATA.reshape(4, 2, 3))
    assert d.printed == d.run_plain(script)


def planted(text, marker, pass_):
    return text.replace(f"# @{marker}", f"# expect: nonfinite {pass_}")


# Only the gradient is bad, so all that does harm has come through the all-reduce.
KINK = planted(LOOP, "log", "backward").replace("tf.math.log(h)", "tf.sqrt(h)")
SPARSE = KINK.replace('tf.raw_ops.MatMul(a=x, b=w, name="hidden")', "tf.gather(w, [0, 2]) * x[:, :1]")
FAULTS = {
    "forward on 1": long(planted(LOOP, "log", "forward"), "data[7] *= -1", "[1, 0], on replica 1;"),
    "forward on 0": long(planted(LOOP, "log", "forward"), "data[4] *= -1", "[0, 0], on replica 0;"),
    "gradient on 1": (KINK, "data[6] = 0", "[0, 0], on replica 1;"),
    "sparse on 1": long(SPARSE, "data[6] = 0", "[0, 0], on replica 1;"),
    "shared on 1": long(planted(SHARED, "log", "forward"), "data[7] *= -1", "[1, 0], on replica 1;"),
    "data on 1": long(
        LOOP.replace("enumerate(batches()):", "enumerate(batches()):  # expect: nonfinite forward"),
        "data[7, 1] = np.nan",
        "in row 1, on replica 1;",
    ),
    "fit on 1": long(planted(FIT, "root", "forward"), "data[7, 2] = -1", "[1, 2], on replica 1;"),
}


@pytest.mark.parametrize(("text", "change", "says"), FAULTS.values(), ids=FAULTS)
def test_a_nan_is_blamed_on_its_replica(d, mode, text, change, says):
    script = mode.script(text, change)
    d.start(script).stop()
    assert_stopped_as_marked(d, script)
    assert says in finding_of(d)[1]
    d.finish()
    assert d.printed == d.run_plain(script)


@pytest.mark.long
def test_a_function_that_the_replicas_share(d, mode):
    script = mode.script(SHARED)
    d.start(script, "log")
    seen = [(replica(d), d.array("h")) for _ in d.stops()]
    assert "".join(number for number, _ in seen) == "0101"
    expected = [x @ w for w, shares, _ in expected_steps() for x in shares]
    np.testing.assert_allclose([h for _, h in seen], expected, rtol=1e-5)


@pytest.mark.long
def test_an_error_stops_on_its_replica(d, mode):
    script = mode.script(
        LOOP.replace("penalty(h)  #", "tf.reshape(h, [4 + tf.cast(x[0, 0] > 0.5, 'int32')])  #")
    )
    assert d.start(script, on_thread=True).stop()["line"] == script.line("loss")
    assert (d.scope("Node")["op"], replica(d)) == ("Reshape", "1")
    np.testing.assert_allclose(d.array("x"), DATA[0, 1])
    d.finish()


@pytest.mark.long
@pytest.mark.parametrize("compiled", ["tf.function", "lambda function: function"], ids=["function", "eager"])
def test_check_passes_a_healthy_run_and_names_the_replica(python, write, run_plain, compiled):
    header = f"{PRELUDE}compiled = {compiled}\n"
    healthy = write(header + LOOP + FIT, "healthy.py")
    outcome = check(python, healthy)
    assert (outcome.code, outcome.findings) == (0, [])
    assert outcome.stdout.startswith(run_plain(healthy))
    faulty = write(f"{header}data[6] = 0\n{KINK}")
    outcome = check(python, faulty)
    [finding] = outcome.findings
    assert (outcome.code, finding["line"], finding["pass"]) == (1, faulty.line("# expect:"), "backward")
    assert "on replica 1;" in finding["message"]
