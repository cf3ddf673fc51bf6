"""What every runtime must do, in eager and in compiled code."""

import fnmatch
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dap_client import Debugger

TRAINING = """
    def loss_of(w, x):
        h = sin(x * w)  # @sin
        h = tanh(h) + 1  # @tanh
        loss = total(h * h)  # @loss
        return loss

    trainer, batch = Trainer(loss_of, [1.0, 2.0]), array([0.3, 0.4])
    for step in range(5):
        trainer.step(batch)  # @step
    print(trainer.weights())
"""
X = np.array([0.3, 0.4])


def weights_at(step):
    w = np.array([1.0, 2.0])
    for _ in range(step):
        tanh = np.tanh(np.sin(X * w))
        w = w - 0.1 * 2 * (tanh + 1) * (1 - tanh**2) * np.cos(X * w) * X
    return w


def close(actual, desired):
    assert_allclose(actual, desired, rtol=1e-5)


def op_on_top(d):
    return d.scope("Node")["op"]


def module_frame(d):
    return [frame["name"] for frame in d.frames].index("<module>")


def test_sites_and_values(runtime):
    d, script = runtime.d, runtime.script(TRAINING)
    d.start(script, runtime.result("sin") | {"hitCondition": "3"}).stop()
    w, column = weights_at(2), script.column("sin", "sin(")
    assert (op_on_top(d), d.text("step", frame=module_frame(d))) == (runtime.op("sin"), "2")
    top = d.frames[0]
    assert (top["line"], top["column"], top["endColumn"]) == (script.line("sin"), column, column + 10)
    assert list(d.scopes()) == ["Outputs", "Inputs", "Node", "Run"]
    close(d.array("out"), np.sin(X * w))
    close(d.array("inputs[0]"), X * w)
    close(d.array("h"), np.sin(X * w))
    close(d.array("w"), w)
    close(d.array(f"np.sum(`{d.node}:0`) + x.shape[0]"), np.sin(X * w).sum() + 2)
    assert (d.text("loss"), d.frames[1]["name"][0]) in [
        ("not computed yet", "←"),
        ("f32[] not computed yet", "←"),
    ]
    close(d.array("out", frame=1), X * w)

    first = d.text("h")
    d.break_on_lines(runtime.result("tanh", "float(np.max($out)) > 1"))
    assert d.go()["line"] == script.line("tanh")
    close(d.array("h"), np.tanh(np.sin(X * w)) + 1)
    assert d.hover("h", "tanh") == d.text("h") != first
    assert d.hover("h", "sin") == d.hover("h", "tanh", before="tanh(") == first
    d.clear_and_finish()


def test_names_are_the_same_from_run_to_run(runtime):
    d, script = runtime.d, runtime.script(TRAINING)
    fields = "print(int(run), node.name, node.pass_, node.line, sep=';')"
    d.start(
        script, nodes=[{"name": "*", "condition": f"node.op not in ('argument', '_Arg') and {fields}"}]
    ).finish()
    runs = {}
    for line in d.printed.splitlines()[:-1]:
        number, *node = line.split(";")
        runs.setdefault(int(number), []).append(tuple(node))
    # The first has the ops that set the script up, and those that print the weights may follow the last.
    *_, second, third, fourth, fifth = (n for n, nodes in runs.items() if len(nodes) > 9)
    assert [third, fourth, fifth] == [second + 1, second + 2, second + 3]
    assert runs[second] == runs[third] == runs[fourth] == runs[fifth]
    names = [name for name, _, _ in runs[second]]
    assert len(set(names)) == len(names)
    assert "update" in {pass_ for _, pass_, _ in runs[second]}
    for marker in ("sin", "tanh", "loss"):
        assert {pass_ for _, pass_, line in runs[second] if line == str(script.line(marker))} == {
            "forward",
            "backward",
        }
    # A TensorFlow graph has names of its own.
    if not (runtime.dialect.name == "tensorflow" and runtime.is_compiled):
        prefixes = {"forward": "", "backward": "gradients/", "update": "optimizer/"}
        assert all(name.startswith(prefixes[pass_]) for name, pass_, _ in runs[second])
        assert {f"loss_of/{runtime.op('mul')}", f"loss_of/{runtime.op('mul')}_1"} <= set(names)


def test_a_gradient_node_stands_on_its_forward_line(runtime):
    d, script = runtime.d, runtime.script(TRAINING)
    backward_product = f"node.pass_ == 'backward' and node.line == {script.line('sin')}"
    d.start(script, {"line": "step", "condition": "step == 1"}).stop()
    d.break_on_nodes({"name": f"op:{runtime.op('mul')}", "condition": backward_product})
    w = weights_at(1)
    tanh = np.tanh(np.sin(X * w))
    assert d.go()["line"] == d.frames[1]["line"] == script.line("sin")
    close(d.array("out"), 2 * (tanh + 1) * (1 - tanh**2) * np.cos(X * w))
    assert d.frames[1]["name"].startswith("forward: ")
    assert d.scope("Node", 1)["op"] == runtime.op("sin")
    assert d.scope("Node")["forward node"] == d.scope("Node", 1)["name"]
    close(d.array("out", frame=1), np.sin(X * w))
    close(d.array("h"), np.sin(X * w))
    close(d.array("x"), X)
    shown = d.values(d.evaluate("h"))["gradient"]
    close(eval(shown.removeprefix("f32[2]")), 2 * (tanh + 1) * (1 - tanh**2))
    d.clear_and_finish()


def test_stepping(runtime):
    d, script = runtime.d, runtime.script(TRAINING)
    d.start(script, {"line": "sin", "column": script.column("sin", "x * w")}).stop()
    assert op_on_top(d) == runtime.op("mul")
    product = d.node
    assert d.go("stepIn") and op_on_top(d) == runtime.op("sin")
    assert d.go("next")["line"] == script.line("tanh") and op_on_top(d) == runtime.op("add")
    assert d.go("next")["line"] == script.line("loss") and op_on_top(d) == runtime.op("total")
    loss, last = d.text("out"), d.node
    assert d.go("stepBack") and "not computed yet" in d.text(f"`{last}`")
    assert d.go("reverseContinue") and d.node == product
    close(d.array("out"), X * weights_at(0))
    assert "not computed yet" in d.text(f"`{last}`")
    d.go("next"), d.go("next")
    assert (d.node, d.text("out")) == (last, loss)

    d.break_on_lines()
    d.go("stepOut")
    assert "Outputs" not in d.scopes()
    assert d.text("step", frame=module_frame(d)) == "0"
    d.finish()


def test_step_into_from_python_enters_the_first_node(runtime):
    script = runtime.script("""
        def twice(x):
            return x * 2  # @twice
        x, function = array([1.0, 2.0]), compiled(twice)
        y = function(x)  # @call
    """)
    d = runtime.d.start(script, "call")
    d.stop()
    d.go("stepIn")
    for _ in range(2):
        if d.scope("Node")["op"] != runtime.op("mul") if "Node" in d.scopes() else True:
            d.go("stepIn")
    assert (d.frames[0]["line"], d.text("out")) == (script.line("twice"), "f32[2] [2.0, 4.0]")
    d.finish()


def test_a_name_resolves_by_the_current_call(runtime):
    script = runtime.script("""
        class Scale:
            def __init__(self, factor):
                self.factor = factor

            def __call__(self, x):
                y = sin(x) * self.factor  # @layer
                return y

        layers = [Scale(float(n)) for n in (1, 2, 3)]

        @compiled
        def model(x):
            for layer in layers:
                x = layer(x)  # @call
            return x

        model(array([0.5, 1.0]))
    """)
    d, x = runtime.d.start(script, runtime.result("layer")), np.array([0.5, 1.0])
    factors = []
    for factor, _ in enumerate(d.stops(), 1):
        close(d.array("x"), x)
        x = np.sin(x) * factor
        close(d.array("y"), x)
        factors.append(d.text("self.factor"))
    assert factors == ["1.0", "2.0", "3.0"]


def test_a_comprehensions_variable_is_that_of_the_node(runtime):
    script = runtime.script("""
        @compiled
        def grow(x):
            parts = {"a": x, "b": x + 1, "c": x + 2}
            waves = {key: sin(part) for key, part in parts.items()}  # @waves
            doubled = list(map(lambda wave: wave * 2, waves.values()))  # @doubled
            return doubled

        grow(array(1.0))
    """)
    d = runtime.d.start(script, nodes=[f"op:{runtime.op('sin')}"])
    seen = [(d.text("key"), d.text("part"), d.hover("part", "waves", before="sin(")) for _ in d.stops()]
    assert seen == [(f"'{key}'", f"f32[] {n}.0", f"f32[] {n}.0") for n, key in enumerate("abc", 1)]

    d.start(script, runtime.result("waves", "key == 'b'"), runtime.result("doubled")).stop()
    assert d.text("part") == "f32[] 2.0"
    d.go()
    close(d.array("wave"), np.sin(3))
    close(d.array("doubled"), 2 * np.sin([1, 2, 3]))
    d.finish()


def test_loops_and_their_gradients(runtime):
    script = runtime.script(f"""
        def body(h):
            new = sin(h)  # @body
            return new

        def loss_of(w):
            h = w * 1
            return total({runtime.dialect.three_times})

        Trainer(loss_of, [0.5, 1.0]).step()
    """)
    product = {"name": f"op:{runtime.op('mul')}", "condition": f"node.line == {script.line('body')}"}
    d = runtime.d.start(script, runtime.result("body"), nodes=[product])
    seen = [(d.array("out"), d.scope("Node")["pass"]) for _ in d.stops()]
    states = [np.array([0.5, 1.0])]
    for _ in range(3):
        states.append(np.sin(states[-1]))
    slopes = np.cumprod(np.cos(states[2::-1]), axis=0)
    assert [pass_ for _, pass_ in seen] == ["forward"] * 3 + ["backward"] * 3
    close([value for value, _ in seen], [*states[1:], *slopes])


def test_a_custom_gradient(runtime):
    script = runtime.script(
        runtime.dialect.custom_gradient,
        """
        def loss_of(w):
            return total(triple(w) * 2)

        trainer = Trainer(loss_of, [1.0, 2.0])
        trainer.step()
        print(np.round(trainer.weights(), 3))
        """,
    )
    d = runtime.d.start(script, runtime.result("backward") | {"condition": "$run"})
    assert d.stop()["line"] == script.line("backward")
    assert (d.scope("Node")["pass"], d.text("given"), d.text("changed")) == (
        "backward",
        "f32[2] [2.0, 2.0]",
        "f32[2] [14.0, 14.0]",
    )
    assert "[-0.4  0.6]" in d.finish()


def test_recomputation(runtime):
    script = runtime.script("""
        def block(x):
            h = sin(x * x)  # @block
            return h

        Trainer(lambda w: total(recomputed(block)(w * 1)), [0.5, 1.0]).step()
    """)
    backward = f"node.pass_ == 'backward' and node.line == {script.line('block')}"
    d = runtime.d.start(script, runtime.result("block"), nodes=[{"name": "op:[Cc]os", "condition": backward}])
    x = np.array([0.5, 1.0])
    d.stop()
    close(d.array("h"), np.sin(x * x))
    d.break_on_lines()
    d.go()
    close(d.array("out"), np.cos(x * x))
    assert d.scope("Node", 1)["op"] == runtime.op("sin")
    close(d.array("x"), x)
    d.finish()


def test_a_value_is_the_one_that_its_node_had(runtime):
    script = runtime.script(f"""
        v = variable([1.0, 2.0])

        @compiled
        def add_twice(x):
            {runtime.dialect.add_to_variable}  # @first
            {runtime.dialect.add_to_variable}  # @second
            return x * 1

        x = array([10.0, 10.0])
        for step in range(2):
            add_twice(x)  # @call
        print(np.asarray(v[...]))
    """)
    d = runtime.d.start(script, "call")
    d.stop()
    d.break_on_lines()
    d.break_on_writes("v")
    assert (d.go()["line"], d.stopped["reason"]) == (script.line("first"), "data breakpoint")
    first = d.node
    assert (d.go()["line"], d.text("out")) == (script.line("second"), "f32[2] [21.0, 22.0]")
    assert (d.text(f"`{first}`"), d.text("v")) == ("f32[2] [11.0, 12.0]", "f32[2] [21.0, 22.0]")
    d.request("setDataBreakpoints", breakpoints=[])
    assert "[41. 42.]" in d.finish()


def test_a_breakpoint_that_is_added_while_the_script_runs(runtime):
    script = runtime.script("""
        import os, time

        @compiled
        def grow(x):
            return exp(x)  # @grow

        x = array([0.0, 0.0])
        for step in range(100_000):
            y = grow(x)
            print("running" * (step == 3), end="", flush=True)
            if os.path.exists(__file__ + ".end"):
                break
            time.sleep(0.001)
    """)
    d = runtime.d.start(script)
    while "running" not in d.output:
        d.event("output")
    time.sleep(0.1)
    d.break_on_nodes("op:[Ee]xp")
    assert (d.stop()["line"], d.text("out")) == (script.line("grow"), "f32[2] [1.0, 1.0]")
    d.break_on_nodes()
    d.break_on_lines({"line": "return exp", "hitCondition": "2"} | runtime.result("grow"))
    before = int(d.text("step", frame=module_frame(d)))
    d.go()
    assert int(d.text("step", frame=module_frame(d))) in (before + 1, before + 2)
    script.path.with_name(script.path.name + ".end").touch()
    d.clear_and_finish()


def test_runs_are_counted_while_nothing_is_armed(runtime):
    d, script = runtime.d, runtime.script(TRAINING)
    d.start(script, {"line": "step", "condition": "step in (1, 4)"})
    numbers = []
    for _ in d.stops():
        d.break_on_nodes(f"op:{runtime.op('tanh')}")
        numbers.append(d.go() and int(d.text("run")))
        d.break_on_nodes()
    assert numbers[1] - numbers[0] == 3


def test_a_thread_that_the_script_starts(runtime):
    script = runtime.script("""
        import threading
        work = compiled(lambda x: exp(x * 0))  # @work
        worker = threading.Thread(target=work, args=[array([1.0])])
        worker.start()
        worker.join()
    """)
    main = runtime.d.stopped["threadId"]
    d = runtime.d.start(script, nodes=["op:[Ee]xp"])
    assert (d.stop()["line"], d.text("out")) == (script.line("work"), "f32[1] [1.0]")
    assert d.stopped["threadId"] != main
    d.finish()


@pytest.mark.parametrize("nodes", [[], [{"name": "*", "condition": "False"}]], ids=["unarmed", "armed"])
def test_a_shape_error_stops_with_its_inputs_and_their_lines(runtime, nodes):
    script = runtime.script("""
        @compiled
        def project(x):
            wide = exp(x) * 2  # @wide
            tall = ones((4, 5))  # @tall
            scale = 3
            return (wide @ tall) * scale  # @failing

        project(ones((2, 4)))
        project(ones((2, 3)))
    """)
    d = runtime.d.start(script, nodes=nodes, on_thread=True)
    assert (d.stop()["line"], d.stopped["reason"]) == (script.line("failing"), "exception"), d.output
    assert fnmatch.fnmatch(op_on_top(d), runtime.op("matmul"))
    assert [text.split()[0] for text in d.scope("Inputs").values()] == ["f32[2,3]", "f32[4,5]"]
    makers = [(frame["line"], frame["name"].split()[-1]) for frame in d.frames[1:3]]
    assert makers == [(script.line("wide"), "f32[2,3]"), (script.line("tall"), "f32[4,5]")]
    d.finish()


def test_a_breakpoint_that_matches_nothing_suggests_names(runtime):
    d = runtime.d.start(runtime.script(TRAINING), nodes=[f"op:{runtime.op('tanh')}h"])
    d.finish()
    messages = [
        status.get("message", "") for status in d.statuses + [e["breakpoint"] for e in d.events("breakpoint")]
    ]
    assert any(f"Did you mean {runtime.op('tanh')}" in message for message in messages)


def test_tensors_and_models_in_variables(runtime):
    summaries = {
        "array(1.5)": "f32[] 1.5",
        "ones((0, 3))": "f32[0,3] empty",
        "array([1.0, float('nan'), float('inf')] * 3)": "f32[9] 3 NaN 3 +Inf others 1",
        "cast(array(np.arange(8.0).tolist()), 'bfloat16')": "bf16[8] ∈[0, 7] μ=3.5 σ=2.29 █▅█▅█",
        "cast(ones((300, 300)), 'bfloat16')": "bf16[300,300] all 1",
        "cast(array([1.0, 2.0]), 'complex64')": "c64[2] [1+0j, 2+0j]",
        "cast(array([-1, 2]), 'int8')": "i8[2] [-1, 2]",
        "ones(7) > 0": "bool[7] 7 true, 0 false",
        "variable([1.0, 2.0])": "f32[2] [1.0, 2.0]",
        "{'a': [array(1.0)]}": "{'a': [f32[] 1.0]}",
    }
    lines = [f"v{n} = {expression}" for n, expression in enumerate(summaries)]
    d = runtime.d.start(runtime.script(*lines, runtime.dialect.model, "done = True  # @done"), "done")
    d.stop()
    listed = d.scope("Locals")
    assert [listed[f"v{n}"] for n in range(len(summaries))] == list(summaries.values())
    assert listed["model"] == "Model 1 tensor, 6 elements"
    layers = d.children(d.evaluate("model"))
    assert list(layers) == ["first", "attributes"]
    weight = d.children(layers["first"])["weight"]
    assert weight["value"] == d.text(weight["evaluateName"]) == "f32[2,3] [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]"
    d.finish()


NOISY_TRAINING = """
    def loss_of(w, x, key):
        h = noisy(tanh(x * w), key)  # @noisy
        return total(h * h) / 50

    def announced(w, x, key):
        announce()
        return loss_of(w, x, key)

    seed()
    trainer, batch = Trainer(announced, [0.1 * n for n in range(50)], compiled_as_usual), ones((3, 50))
    for step in range(6):
        key = array(step)
        loss = trainer.step(batch, key)  # @step
    print(trainer.weights())
"""


def test_watching_changes_nothing(runtime):
    d, script = runtime.d, runtime.script(NOISY_TRAINING)
    for _ in d.start(script, "step").stops():
        assert "trainer" in d.scope("Locals")
        assert d.children(d.evaluate("trainer.w"))["statistics"]
        assert d.text("trainer.w * 2").startswith("f32[50] ∈[")
    assert d.printed == d.run_plain(script)


def test_stepping_changes_no_draw_and_repeats_no_effect(runtime):
    d, script = runtime.d, runtime.script(NOISY_TRAINING)
    entered = 0
    for _ in d.start(script, {"line": "step", "condition": "step in (1, 2, 4)"}).stops():
        d.break_on_nodes(f"op:{runtime.op('total')}")
        d.go()
        assert d.text("h").startswith("f32[3,50] ∈[")
        d.break_on_nodes()
        entered += 1
    *effects, weights = d.printed.splitlines()
    assert (entered, effects) == (3, ["effect"] * 6)
    if runtime.dialect.name == "mindspore" and runtime.is_compiled:
        # A compiled kernel's generator is out of reach.
        assert "may draw other random numbers" in d.output
    else:
        assert_allclose(eval(weights), eval(d.run_plain(script).splitlines()[-1]), atol=1e-5)


def test_python_debugging_goes_on_working(runtime):
    script = runtime.script("""
        @compiled
        def scaled(x):
            rate = factor * 2  # @plain
            return x * rate

        factor = 1
        result = scaled(array([1.0]))  # @call
        print(np.asarray(result))  # @print
    """)
    d = runtime.d.start(script, "call", "plain")
    d.stop()
    d.text("factor = 5", "repl")
    assert (d.go()["name"], d.text("factor")) == ("scaled", "5")
    d.break_on_lines("print")
    assert (d.go()["line"], d.text("result")) == (script.line("print"), "f32[1] [10.0]")
    assert "[10.]" in d.finish()


def test_a_fault_in_tensordbg_is_reported_once_and_training_goes_on(runtime):
    fault = (
        "import sys; sys.modules['tensordbg.engine.watch'].Watch._arrive = None  # Calling it is the fault."
    )
    script = runtime.script(fault, TRAINING)
    # A hook stays off, so this needs a process of its own.
    d = Debugger(runtime.python).launch(script, nodes=[f"op:{runtime.op('tanh')}"])
    ending = d.event("terminated", "stopped")["event"]
    d.close()
    assert (ending, d.output.count("A fault in tensordbg has switched off stopping at nodes")) == (
        "terminated",
        1,
    )
    close(eval(d.stdout), weights_at(5))
