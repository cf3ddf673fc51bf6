import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.mark.both_pythons
def test_fit(debug, write):
    script = write("""
        import keras
        import numpy as np

        class Shift(keras.Layer):
            def call(self, x):
                shifted = x + 1.0  # @shift
                return shifted

        ones = keras.initializers.Constant(0.5)
        model = keras.Sequential([
            keras.Input((2,)),
            keras.layers.Dense(3, "relu", kernel_initializer=ones, name="hidden"),  # @hidden
            Shift(),
            keras.layers.Dense(1, use_bias=False, kernel_initializer=ones, name="last"),
        ])
        model.compile(keras.optimizers.SGD(0.01), "mse")
        x = np.arange(8, dtype="float32").reshape(4, 2)
        model.fit(x, np.zeros((4, 1)), batch_size=2, shuffle=False, verbose=0)  # @fit
    """)
    x = np.arange(8.0).reshape(4, 2)
    hidden = x[:2] @ np.full((2, 3), 0.5)
    prediction = (hidden + 1) @ np.full((3, 1), 0.5)
    gradient = (hidden + 1).T @ prediction
    d = debug(script, "hidden", "shift", nodes=["gradient_tape/*last/*MatMul_1"])
    assert d.stop()["name"] == "sequential/hidden/Relu (Relu) f32[2,3]"
    assert (d.frames[0]["line"], d.frames[-1]["line"]) == (script.line("hidden"), script.line("fit"))
    assert d.text("run") == "1"
    assert_allclose(d.array("out"), hidden)
    assert d.text("model.layers[0].kernel").startswith("f32[2,3] [[0.5, 0.5, 0.5], ")
    assert d.go()["line"] == script.line("shift")
    assert_allclose(d.array("x"), hidden)
    assert_allclose(d.array("shifted"), hidden + 1)
    assert d.go()["line"] == script.line('name="last"')
    assert_allclose(d.array("out"), gradient, rtol=1e-6)
    assert_allclose(d.array("out", frame=1), prediction, rtol=1e-6)
    d.break_on_writes("model.layers[2].kernel")
    d.go()
    assert (d.stopped["reason"], d.scope("Node")["pass"]) == ("data breakpoint", "update")
    assert_allclose(d.array("out"), 0.5 - 0.01 * gradient, rtol=1e-6)
    d.request("setDataBreakpoints", breakpoints=[])
    d.go()
    assert d.text("run") == "2"
    assert_allclose(d.array("`data`"), x[2:])
    assert d.go("stepOut")["line"] == script.line("shift")
    d.clear_and_finish()


def test_functional_models_and_eager_calls(debug, write):
    script = write("""
        import keras
        import numpy as np

        shared = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name="shared")  # @shared
        inputs = keras.Input((2,))
        left = shared(inputs)  # @left
        doubled = inputs * 2  # @doubled
        right = shared(doubled)  # @right
        model = keras.Model(inputs, [left, right])
        batch = np.array([[1.0, 2.0]], "float32")
        model.predict(batch, verbose=0)
        model(batch + 1)
    """)
    d = debug(script, "left", "doubled", "right")
    seen = [(d.text("run"), top["line"], d.text("out")) for top in d.stops()]
    assert sorted(seen) == [
        ("1", script.line("left"), "f32[1,1] [[3.0]]"),
        ("1", script.line("doubled"), "f32[1,2] [[2.0, 4.0]]"),
        ("1", script.line("right"), "f32[1,1] [[6.0]]"),
        ("2", script.line("left"), "f32[1,1] [[5.0]]"),
        ("2", script.line("doubled"), "f32[1,2] [[4.0, 6.0]]"),
        ("2", script.line("right"), "f32[1,1] [[10.0]]"),
    ]


@pytest.mark.xdist_group("tensorflow")
def test_layers_that_a_loop_sets_up(d):
    script = d.write_script("""
        import keras
        import numpy as np

        x = inputs = keras.Input((2,))
        for units in (3, 4, 5):
            x = keras.layers.Dense(units)(x)  # @layer
        keras.Model(inputs, x).predict(np.ones((1, 2)), verbose=0)
    """)
    shapes = [top["name"].split()[-1] for top in d.start(script, "layer").stops()]
    assert shapes == ["f32[1,3]", "f32[1,4]", "f32[1,5]"]
