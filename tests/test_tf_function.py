"""`tf.function`: compiled unless a breakpoint or a step needs its nodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.mark.both_pythons
def test_names_before_their_nodes_have_run(debug, write):
    script = write("""
        import tensorflow as tf

        @tf.function
        def grow(x):
            h = x * 2  # @first
            h = h + 1  # @second
            h *= 10  # @third
            return h

        for step in range(8):
            grow(tf.fill([3], float(step)))
    """)
    d = debug(script, {"line": "first", "condition": "float(out.sum()) > 25"})
    d.stop()
    assert (d.text("step"), d.text("run")) == ("5", "6")
    assert d.text("h") == "f32[3] [10.0, 10.0, 10.0]"
    assert d.hover("h", "second") == "f32[3] not computed yet"
    assert d.go("next")["line"] == script.line("second")
    assert d.text("h") == d.hover("h", "second") == "f32[3] [11.0, 11.0, 11.0]"
    assert d.hover("h", "first") == d.hover("h", "second", before="= ") == "f32[3] [10.0, 10.0, 10.0]"
    assert d.frames[1]["name"] == "← mul (Mul) f32[3]"
    assert d.text("h", frame=1) == "f32[3] [10.0, 10.0, 10.0]"
    assert d.go("stepIn")["name"] == "mul_1/y (Const) f32[]"
    assert d.text("h") == "f32[3] [11.0, 11.0, 11.0]"
    d.go("stepIn")
    assert d.text("h") == "f32[3] [110.0, 110.0, 110.0]"
    built = [frame["name"] for frame in d.frames].index("grow (built the node)")
    assert d.scope("Locals", built) == {"h": "f32[3] [110.0, 110.0, 110.0]", "x": "f32[3] [5.0, 5.0, 5.0]"}
    assert d.text("kept = h / 2", "repl") == ""
    assert d.text("kept.max() + tf.reduce_sum(x)", "repl") == "f32[] 70.0"

    d.break_on_lines({"line": "second", "hitCondition": "2"}, {"line": "third", "logMessage": "{step}: {h}"})
    d.go()
    assert d.text("step") == "7"
    assert "6: f32[3] [130.0, 130.0, 130.0]\n" in d.finish()


@pytest.mark.both_pythons
@pytest.mark.xdist_group("tensorflow")
def test_nested_functions_layers_and_gradients(d):
    script = d.write_script("""
        import tensorflow as tf

        class Scale(tf.Module):
            def __init__(self, factor):
                self.w = tf.Variable(factor)

            def __call__(self, x):
                out = tf.sin(x) * self.w  # @layer
                return out

        layers = [Scale(float(n)) for n in (1, 2, 3)]

        @tf.function
        def cube(x):
            cubed = x ** 3  # @cube
            return cubed

        @tf.function
        def train(x):
            with tf.GradientTape() as tape:
                for layer in layers:
                    x = layer(x)  # @call
                loss = tf.reduce_sum(cube(x) + cube(2 * x))  # @loss
            slope = tape.gradient(loss, layers[2].w)  # @slope
            layers[2].w.assign_sub(0.001 * slope)  # @update
            return loss

        train(tf.constant([0.5, 1.0]))  # @first
        train(tf.constant([0.5, 1.0]))  # @second
    """)
    states = [np.array([0.5, 1.0])]
    for factor in (1, 2, 3):
        states.append(np.sin(states[-1]) * factor)
    column = script.column("layer", "tf.sin")
    d.start(script, "first", {"line": "layer", "condition": "out.max() > 0"}, "cube", "slope")
    assert d.stop()["name"] == "<module>"
    # Tracing comes first, and is not stepped through.
    assert d.go("stepIn")["name"] == "Sin (Sin) f32[2]"
    assert (d.frames[0]["column"], d.frames[0]["endColumn"]) == (column, column + len("tf.sin(x)"))
    for n in (1, 2, 3):
        d.go()
        assert_allclose(d.array("x"), states[n - 1], rtol=1e-6)
        assert_allclose(d.array("out"), states[n], rtol=1e-6)
        assert d.text("self.w") == f"f32[] {n}.0"
        assert d.hover("x", "call") == d.text("$out")
    for scale in (1, 2):
        d.go()
        assert_allclose(d.array("cubed"), (scale * states[3]) ** 3, rtol=1e-5)
        assert [f["name"] for f in d.frames if not f["name"].startswith("←")][1:4] == [
            "cube (built the node)",
            "train (built the node)",
            "<module>",
        ]

    d.break_on_nodes("gradients/pow_grad/mul_1")
    for scale in (1, 2):
        d.go()
        assert d.frames[0]["line"] == script.line("cube")
        assert_allclose(d.array("out"), 3 * (scale * states[3]) ** 2, rtol=1e-5)
        assert_allclose(d.array("out", frame=1), (scale * states[3]) ** 3, rtol=1e-5)
    assert d.go()["line"] == script.line("slope")
    slope = np.sum(27 * states[3] ** 2 * np.sin(states[2]))
    assert_allclose(d.array("slope"), slope, rtol=1e-5)

    d.break_on_nodes()
    d.break_on_writes("layers[2].w")
    d.break_on_lines({"line": "layer", "column": column, "hitCondition": "3"})
    assert d.go()["line"] == script.line("update")
    assert_allclose(d.array("out"), 3 - 0.001 * slope, rtol=1e-5)
    d.request("setDataBreakpoints", breakpoints=[])
    assert d.go()["name"] == "Sin_2 (Sin) f32[2]"
    d.finish()


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "jit_compile"])
@pytest.mark.xdist_group("tensorflow")
def test_autograph_loops_and_their_gradients(d, compiled):
    script = d.write_script(f"""
        import tensorflow as tf

        @tf.function(jit_compile={compiled})
        def iterate(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                h = x
                for i in tf.range(3):
                    h = tf.sin(h)  # @sin
                    if i == 1:
                        h = h * 3  # @triple
                    else:
                        h = h + 1  # @add
                total = tf.reduce_sum(h)  # @total
            return total, tape.gradient(total, x)

        print(iterate(tf.constant([0.5, 1.0]))[1].numpy())
    """)
    d.start(script, "sin", "triple", "add", "total", nodes=["*Sin_grad/mul"])
    h, entering = np.array([0.5, 1.0]), []
    d.stop()
    for i in range(3):
        entering.append(h)
        assert (d.frames[0]["line"], d.text("i")) == (script.line("sin"), f"i32[] {i}")
        assert_allclose(d.array("h"), np.sin(h), rtol=1e-6)
        sine, h = d.text("h"), np.sin(h) * 3 if i == 1 else np.sin(h) + 1
        assert d.go()["line"] == script.line("triple" if i == 1 else "add")
        assert_allclose(d.array("h"), h, rtol=1e-6)
        assert d.hover("h", "sin") == sine
        assert d.hover("h", "add" if i == 1 else "triple") == "f32[2] not computed yet"
        d.go()
    assert_allclose(d.array("h"), h, rtol=1e-6)
    slope = np.ones(2)
    for i in (2, 1, 0):
        d.go()
        slope = slope * (3 if i == 1 else 1) * np.cos(entering[i])
        assert_allclose(d.array("out"), slope, rtol=1e-4)
        assert_allclose(d.array("inputs[0]", frame=1), entering[i], rtol=1e-6)
    assert f"[{slope[0]:.6f}"[:6] in d.finish()


@pytest.mark.both_pythons
def test_python_stops_in_converted_code_and_datasets(debug, write):
    script = write("""
        import tensorflow as tf

        def scaled(x):
            return x * 2  # @mapped

        @tf.function
        def f(x):
            rate = 3  # @plain
            print("tracing", x)  # @symbolic
            y = x * rate  # @node
            return y

        for x in tf.data.Dataset.range(2).map(scaled):
            f(x)  # @call
    """)
    d = debug(script, "mapped", "plain", "symbolic", "node")
    d.stop()
    assert d.where == ("scaled", script.line("mapped"))
    d.go()
    assert "cannot stop at nodes that run in a function of a tf.data pipeline" in d.output
    assert [(f["name"], f["source"]["path"], f["line"]) for f in d.frames] == [
        ("f", str(script.path), script.line("plain")),
        ("<module>", str(script.path), script.line("call")),
    ]
    assert d.text("x") == "i64[] not computed yet"
    d.go()
    assert (d.where, d.text("rate")) == (("f", script.line("node")), "3")
    assert [d.go()["name"] and d.text("y") for _ in range(2)] == ["i64[] 0", "i64[] 6"]
    d.finish()


@pytest.mark.xdist_group("tensorflow")
def test_saved_models_and_frozen_functions(d):
    script = d.write_script("""
        import tensorflow as tf

        class Model(tf.Module):
            def __init__(self):
                self.w = tf.Variable([2.0, 3.0])

            @tf.function(input_signature=[tf.TensorSpec([2])])
            def __call__(self, x):
                return tf.exp(x * self.w, name="answer")

        tf.saved_model.save(Model(), "saved")
        loaded = tf.saved_model.load("saved")
        print(loaded(tf.constant([1.0, 0.0])).numpy())

        tf.compat.v1.disable_control_flow_v2()
        with tf.Graph().as_default() as graph:
            start = tf.compat.v1.placeholder(tf.float32, [], name="start")
            [end] = tf.while_loop(lambda v: v < 10, lambda v: [tf.multiply(v, 3.0, name="answer")], [start])
        definition = graph.as_graph_def()
        wrapped = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(definition, name=""), [])
        frozen = wrapped.prune("start:0", end.name)
        print("frozen", float(frozen(tf.constant(2.0))))
        tf.compat.v1.enable_control_flow_v2()
    """)
    d.start(script, nodes=["*answer"])
    top = d.stop()
    assert top["source"]["path"].endswith(".tensordbg-graph")
    assert_allclose(d.array("out"), np.exp([2, 0]), rtol=1e-6)
    for iteration, value in enumerate([6.0, 18.0]):
        top = d.go()
        assert top["name"] == f"while/answer (Mul) f32[] iteration {iteration}"
        assert top["source"]["path"].endswith(".tensordbg-graph")
        assert d.text("out") == f"f32[] {value}"
    assert "frozen 18.0" in d.finish()


@pytest.mark.both_pythons
@pytest.mark.xdist_group("tensorflow")
def test_members_globals_and_statements_of_several_lines(d):
    script = d.write_script("""
        import tensorflow as tf

        SCALE = 2.0

        class Layer:
            def __call__(self, x):
                self.last = x * SCALE  # @member
                return self.last

        @tf.function
        def f(x):
            layer, state = Layer(), {}
            state["h"] = layer(layer(x))
            state["h"] = state["h"] + 1  # @item
            for _ in range(1):
                tf.identity(x)
            total = (
                tf.abs(x)  # @operand
                + state["h"]  # @plus
                - 0.5  # @minus
            )
            g = x * 7
            g = total  # @alias
            g = x
            parts = [g * n for n in (1.0, 2.0)]  # @comprehension
            while total < 7:  # @while
                total = total * 2
            return tf.map_fn(lambda v: v + total, tf.stack(parts))

        f.get_concrete_function(tf.constant(1.0))
        SCALE = 100.0
        for step in range(2):
            result = f(tf.constant(2.0) / 2)  # @call
    """)
    d.start(script, "member", "item", "operand", "plus", "minus", "comprehension", "while")
    d.stop()
    assert [d.text(name) for name in ("self.last", "SCALE")] == ["f32[] 2.0", "2.0"]
    d.go()
    assert d.text("self.last") == "f32[] 4.0"
    d.go()
    assert d.text("state['h']") == "f32[] 5.0"
    assert d.hover('state["h"]', "item", before="= ") == "f32[] 4.0"
    for marker, value in {"operand": 1.0, "plus": 6.0, "minus": 5.5}.items():
        assert (d.go()["line"], d.text("out")) == (script.line(marker), f"f32[] {value}")
    d.go()
    assert (d.text("out"), d.text("g"), d.hover("g", "alias")) == ("f32[] 2.0", "f32[] 1.0", "not kept")
    tests = [d.go() and (d.text("total"), d.text("out")) for _ in range(2)]
    assert tests == [("f32[] 5.5", "bool[] True"), ("f32[] 11.0", "bool[] False")]
    d.break_on_lines({"line": "call", "condition": f"run > {d.text('run')}"})
    assert d.go()["line"] == script.line("call")
    assert d.text("result") == d.text("out") == "f32[2] [12.0, 13.0]"
    d.finish()
