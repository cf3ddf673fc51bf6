"""The commands beside real tfdbg, on the same run of the same script."""

import json
import re
import subprocess

import numpy as np
import pytest

from conftest import ROOT
from prompts import Terminal, column

LOOP = """
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    x = tf.placeholder(tf.float32, [3], name="x")
    calls = tf.Variable(0.0, name="calls")
    count = tf.assign_add(calls, 1.0, name="count")
    with tf.control_dependencies([count]):
        start = tf.exp(x, name="start")
    _, end = tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h) * x), (0, start))
    done = tf.group(end, count, name="done")

    with tf.Session() as sess:
        sess.run(calls.initializer)
        sess.run([end, done], {x: [0.5, -1.0, 2.0]})
"""
# They only hand a value on, so tensordbg shows their edges and keeps no tensor of theirs.
ROUTING = {"Enter", "Switch", "NextIteration"}


def by_line(printed):
    pairs = re.findall(r"^ *(\d+) .*\n +└ (.*)", printed, re.MULTILINE)
    return {line: sorted(names.split(", ")) for line, names in pairs}


def edges(printed):
    links = [row.removeprefix("|- ") for row in printed.split("\n")[1:]]
    data = {link.removesuffix(":0") for link in links if not link.endswith(" (control)")}
    return [data, {link.removesuffix(" (control)") for link in links if link.endswith(" (control)")}]


@pytest.mark.parametrize("graph", ["line fit", "loop"])
def test_the_same_tensors_values_edges_and_lines(graph, sample, write, python, request):
    script = sample("line_fit.py") if graph == "line fit" else write(LOOP, "loop.py")
    oracle = [python, ROOT / "tests" / "tfdbg_oracle.py", script.path]
    with subprocess.Popen(oracle, stdout=subprocess.PIPE, text=True) as process:
        ask = Terminal(python, script)
        request.addfinalizer(ask.close)
        tfdbg = json.loads(process.stdout.readlines()[-1])
    ask("run -t 2")

    def renamed(name):
        """tfdbg has a feed under the executor's name for it."""
        return re.sub(r"^_arg_(\w+?)_0_\d+", r"\1", name)

    def is_kept(tensor):
        return tfdbg["ops"].get(tensor.partition(":")[0]) not in ROUTING

    feeds = set(re.findall(r"^  (\S+) ", ask("ri"), re.MULTILINE))
    expected = {renamed(name): values for name, values in tfdbg["tensors"].items() if is_kept(name)}
    listed = column(ask("lt"), "tensor")
    assert sorted(each for each in listed if each not in feeds) == sorted(
        name for name, values in expected.items() if name not in feeds for _ in values
    )
    assert len(listed) > 30
    if graph == "loop":
        # A variable has a value only if the run reads it.
        assert (expected.pop("calls:0"), ask("pt calls:0")) == ([0.0], "calls:0 is opaque.")
    for name, values in expected.items():
        for number, value in enumerate(values):
            assert "Wrote" in ask(f"pt {name} -n {number} -w out.npy")
            np.testing.assert_allclose(
                np.load(script.path.parent / "out.npy"), value, rtol=1e-6, err_msg=name
            )

    nodes = {name for name, op in tfdbg["ops"].items() if op != "Placeholder"}
    for command in ("li", "lo"):
        for node in nodes:
            theirs = [
                {renamed(each) for each in names if not each.startswith("_retval")}
                for names in tfdbg[command][node]
            ]
            assert edges(ask(f"{command} -c {node}")) == theirs, (command, node)

    ran = nodes | {name.removesuffix(":0") for name in feeds}
    theirs = {line: sorted(set(names) & ran) for line, names in tfdbg["ps"].items()}
    assert by_line(ask("ps -m 1000")) == {line: names for line, names in theirs.items() if names}
    theirs = {line: sorted(filter(is_kept, set(names))) for line, names in tfdbg["ps -t"].items()}
    ours = {
        line: [each for each in names if each not in feeds]
        for line, names in by_line(ask("ps -t -m 1000")).items()
    }
    assert {line: names for line, names in ours.items() if names} == {
        line: names for line, names in theirs.items() if names
    }


def test_the_line_fit_with_its_wrapper_left_in(sample, write, python, debug):
    text = sample("line_fit.py").path.read_text()
    text = text.replace("import numpy", "from tensorflow.python import debug as tf_debug\nimport numpy")
    script = write(
        text.replace("    for step", "    sess = tf_debug.LocalCLIDebugWrapperSession(sess)\n    for step")
    )
    d, ask = debug(script), Terminal(python, script)
    ask("run")
    heading = "y_hat:0  f32[100] ∈[-0.497, 0.497] μ=0.0483 σ=0.303"
    assert ask("pt y_hat:0").startswith(heading)
    assert ask.finish().endswith("k = 2.992\n")

    assert (d.stop()["line"], d.stopped["description"]) == (script.line("loss, _ ="), "Paused before run 2")
    d.text("run", "repl")
    d.stop()
    assert d.text("pt y_hat:0", "repl").startswith(heading)
    d.finish()


def test_the_hook(write, python):
    script = write("""
        import tensorflow.compat.v1 as tf
        from tensorflow.python.debug.wrappers.hooks import LocalCLIDebugHook

        tf.disable_v2_behavior()
        step = tf.assign_add(tf.Variable(0), 1, name="step")
        hook = LocalCLIDebugHook()
        hook.add_tensor_filter("is_seven", lambda datum, value: datum.node_name == "step" and value == 7)
        with tf.train.MonitoredSession(hooks=[hook]) as sess:
            for _ in range(9):
                print(sess.run(step))
    """)
    ask = Terminal(python, script)
    assert ask.greeting.endswith("Fetches: step:0\n0 feeds\n")
    assert ask("run -f is_seven").startswith("1\n2\n3\n4\n5\n6\nPaused after run ")
    assert ask.finish().endswith("7\n8\n9\n")


@pytest.mark.parametrize("is_resource", [False, True])
def test_a_kept_run_has_each_value_as_it_was_and_changes_nothing(is_resource, write, python, run_plain):
    script = write(f"""
        import tensorflow.compat.v1 as tf

        tf.disable_v2_behavior()
        tf.set_random_seed(1)
        index, v = tf.placeholder(tf.int32, [None]), tf.Variable([1.0, 2.0], use_resource={is_resource})
        before = tf.reshape(v, [2, 1], name="before")
        with tf.control_dependencies([before]):
            first = tf.assign_add(v, [1.0, 1.0], name="first")
        with tf.control_dependencies([first]):
            second = tf.assign_add(v, [10.0, 10.0], name="second")
        picked = tf.gather(tf.random.uniform([2]), index, name="picked")
        with tf.Session() as sess:
            sess.run(v.initializer)
            for step in range(4):
                print(*sess.run([second, picked], {{index: [0, 1]}}))
            try:
                sess.run(picked, {{index: [5]}})
            except tf.errors.InvalidArgumentError as error:
                print(error.node_def.name)
    """)
    ask = Terminal(python, script)
    writes = column(ask("run -t 3 --op_type_filter AssignAdd|Reshape"), "tensor")[1:]
    values = [ask(f"pt {name}").split("\n")[0].partition("] ")[2] for name in ["before", *writes]]
    assert values == ["[[12.0], [13.0]]", "[13.0, 14.0]", "[23.0, 24.0]"]
    ask("run -f has_inf_or_nan")
    ask.close()
    printed = [
        line
        for line in ask.output.split("\n")
        if line.startswith(("[", "picked")) and not line.startswith(("[0", "[1,"))
    ]
    assert printed == run_plain(script).splitlines()
