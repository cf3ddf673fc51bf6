"""What is particular to JAX. The conformance suite has the rest."""

import itertools
import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dap_client import OLDER_PYTHON

HEADER = "import jax\nimport jax.numpy as jnp\nfrom jax import lax"
EITHER = pytest.mark.parametrize("wrap", ["jax.jit", ""], ids=["jit", "eager"])


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(sys.executable, id="own", marks=pytest.mark.xdist_group("jax")),
        pytest.param(
            str(OLDER_PYTHON), id="older", marks=[pytest.mark.xdist_group("jax-older"), pytest.mark.long]
        ),
    ],
)
def interpreter(request):
    return os.path.abspath(request.config.getoption("--model-python") or request.param)


@pytest.fixture
def d(shared_sessions, interpreter):
    return shared_sessions("jax", interpreter)


def at(marker):
    return {"line": marker, "condition": "$run"}


@EITHER
def test_a_name_states_its_vmap_axes_and_its_iteration(d, wrap):
    script = d.write_script(
        HEADER,
        f"""
        def total(w, x):
            def body(carry, t):
                scaled = jnp.sin(carry) * t * w  # @body
                return scaled, None
            return lax.scan(body, x, jnp.array([2.0, 3.0]))[0]

        def pairs(w, xs):
            return jax.vmap(jax.vmap(total, (None, 0)), (None, 1))(w, xs).sum()

        print({wrap}(jax.grad(pairs))(0.5, jnp.arange(6.0).reshape(2, 3)))
        """,
    )
    carry = np.arange(6.0).reshape(2, 3).T
    d.start(script, "body")
    for iteration, top in enumerate(d.stops()):
        assert top["name"].endswith(f"iteration {iteration}")
        assert d.text("t") == f"f32[] {iteration + 2}.0 (iteration {iteration})"
        assert d.text("scaled").endswith(f"(vmap axes 0 and 1, iteration {iteration})")
        assert_allclose(d.array("carry"), carry, rtol=1e-5)
        carry = np.sin(carry) * (iteration + 2) * 0.5
        assert_allclose(d.array("scaled"), carry, rtol=1e-5)
        assert d.text("w") == "f32[] 0.5"
    assert iteration == 1
    assert d.printed == d.run_plain(script)


def test_a_long_scan_is_one_node_unless_something_waits_inside_it(d):
    script = d.write_script(
        HEADER,
        """
        def add(total, n):
            return total + n, None  # @add

        @jax.jit
        def f(ns):
            return lax.scan(add, 0, ns)[0] * 2  # @after

        f(jnp.arange(2000))
        """,
    )
    d.start(script, "after").stop()
    assert (d.text("out"), int(d.scope("Run")["nodes so far"]) < 10) == ("i32[] 3998000", True)
    d.finish()
    d.start(script, {"line": "add", "hitCondition": "3"}).stop()
    assert d.text("total + n") == "i32[] 3"
    d.clear_and_finish()


def test_while_and_cond(d):
    script = d.write_script(
        HEADER,
        """
        def odd(n):
            return 3 * n + 1  # @odd

        def advance(state):
            n, steps = state
            following = lax.cond(n % 2 == 0, lambda n: n // 2, odd, n)  # @cond
            return following, steps + 1

        collatz = lambda n: lax.while_loop(lambda state: state[0] > 1, advance, (n, 0))[1]
        print(jax.jit(collatz)(5), jax.jit(jax.vmap(collatz))(jnp.array([2, 4])) * 1)  # @print
        """,
    )
    d.start(script, "odd", "cond", nodes=["op:while"])
    seen = [
        (top["line"], d.text("out[1]" if "while" in d.node else "out").partition(" (")[0])
        for top in d.stops()
    ]
    odd, cond, loop = script.line("odd"), script.line("cond"), script.line("collatz = ")
    assert seen[:7] == [
        (odd, "i32[] 16"),
        *[(cond, f"i32[] {n}") for n in (16, 8, 4, 2, 1)],
        (loop, "i32[] 5"),
    ]
    # Under vmap both branches run, and the example that has finished keeps its count.
    assert seen[-1] == (loop, "i32[2] [1, 2]")
    assert d.printed == "5 [1 2]\n"


@EITHER
def test_a_function_that_is_traced_once_and_used_twice(d, wrap):
    script = d.write_script(
        HEADER,
        f"""
        def layer(x):
            y = jnp.sin(x)  # @layer
            return y

        def loss(x):
            return jax.checkpoint(layer)(jax.checkpoint(layer)(jax.jit(layer)(jax.jit(layer)(x))))

        {wrap}(jax.grad(loss))(1.0)
        """,
    )
    seen = [(d.array("x"), d.array("y")) for _ in d.start(script, "layer").stops()]
    values = [1.0]
    for _ in range(4):
        values.append(np.sin(values[-1]))
    assert_allclose(seen, list(itertools.pairwise(values)), rtol=1e-6)


def test_forward_mode_and_a_factor_are_the_backward_pass(d):
    script = d.write_script(
        HEADER,
        """
        def f(x):
            y = jax.nn.relu(jnp.sin(x))  # @y
            return y

        jax.jit(lambda x: jax.jvp(f, (x,), (x,)))(1.0)
        jax.jit(jax.grad(f))(1.0)
        """,
    )
    d.start(script, "y", nodes=["op:cos"])
    assert [d.node for _ in d.stops()] == ["gradients/f/sin/cos", "f/relu"] * 2


def test_an_inlined_function_and_a_custom_jvp(d):
    script = d.write_script(
        HEADER,
        """
        @jax.custom_jvp
        def wave(x):
            y = jnp.sin(x)  # @y
            return y

        @wave.defjvp
        def _(primals, tangents):
            slope = tangents[0] * 7  # @slope
            return jax.jit(wave.fun, inline=True)(*primals), slope

        jax.jit(jax.grad(lambda x: 2 * wave(x)))(1.0)
        """,
    )
    d.start(script, "y", "slope").stop()
    assert (d.text("x"), d.text("y")) == ("f32[] 1.0", "f32[] 0.84147096")
    assert (d.go()["line"], d.scope("Node")["pass"], d.text("out")) == (
        script.line("slope"),
        "backward",
        "f32[] 14.0",
    )
    d.finish()


def test_a_module_that_a_line_changes_in_place(d):
    script = d.write_script(
        HEADER,
        """
        import optax
        from flax import nnx

        class Counter(nnx.Module):
            def __init__(self):
                self.n = nnx.Param(jnp.array(10.0))

            def __call__(self, x):
                self.n[...] += x  # @add
                return x

        @nnx.jit
        def train(model, optimizer, slopes):
            model(1.0)
            optimizer.update(model, slopes)  # @update

        model = Counter()
        train(model, nnx.Optimizer(model, optax.sgd(0.5), wrt=nnx.Param), nnx.state(Counter()))
        """,
    )
    d.start(script, "add", "update").stop()
    assert d.text("self.n[...]") == d.text("self.n") == "f32[] 11.0"
    assert d.go()["line"] == script.line("update")
    assert (d.text("model.n"), d.text("optimizer.step")) == ("f32[] 6.0", "u32[] 1")
    d.finish()


def test_tracing_again_and_again_leaves_little_behind(d):
    script = d.write_script(
        HEADER,
        """
        import gc, sys

        def kept(x):
            y = x * 2  # @y
            return y

        traced = jax.jit(kept).trace(1.0)
        for turn in range(22):
            jax.make_jaxpr(lambda x: [x := lax.neg(x) for _ in range(1000)][-1])(1.0)
            gc.collect()
        print(len(sys.modules["tensordbg.runtimes.jax.aliases"]._marks.by_variable))
        traced.lower().compile()(1.0)
        """,
    )
    assert [(d.text("x"), d.text("y")) for _ in d.start(script, "y").stops()] == [("f32[] 1.0", "f32[] 2.0")]
    assert int(d.printed) < 15_000


def test_donated_buffers_and_keys(d):
    script = d.write_script(
        HEADER,
        """
        def step(state, key):
            key, used = jax.random.split(key)
            noisy = {"w": state["w"] + jax.random.normal(used, (2,))}  # @noisy
            return noisy, key

        step = jax.jit(step, donate_argnums=0)
        state, key = {"w": jnp.zeros(2)}, jax.random.key(7)
        for _ in range(2):
            old = state
            state, key = step(state, key)
        print(state, old["w"].is_deleted())  # @print
        """,
    )
    d.start(script, "noisy", "print").stop()
    assert (d.text("state"), d.hover("key", "split(key)", before="split(")) == (
        "{'w': f32[2] [0.0, 0.0]}",
        "key<fry>[] [0, 7]",
    )
    assert d.text("jax.random.normal(used, (2,))") == d.text("noisy['w']")
    d.go(), d.go()
    assert d.text("old['w']") == "f32[2] not kept: donated or deleted"
    d.finish()
    assert d.printed == d.run_plain(script)
    assert d.printed.endswith("True\n")


def test_callbacks_run_once(d):
    script = d.write_script(
        HEADER,
        """
        from jax.experimental import io_callback
        calls = []

        def count(x):
            calls.append(1)
            return x

        def with_callback(call):
            @jax.jit
            def f(x):
                jax.debug.print("printed")
                y = call(count, x, x) * 2  # @y
                return y, 1
            return f(jnp.ones(1))

        print([with_callback(call) for call in (io_callback, jax.pure_callback)])
        jax.effects_barrier()
        print(len(calls))
        """,
    )
    assert [d.text("y") for _ in d.start(script, "y").stops()] == ["f32[1] [2.0]"] * 2
    assert sorted(d.printed.splitlines()) == sorted(d.run_plain(script).splitlines())


def test_ahead_of_time_compiling_and_the_checkers(d):
    script = d.write_script(
        HEADER,
        """
        def f(x):
            y = jnp.tanh(x)  # @y
            return {"y": y.sum()}

        x = jnp.zeros(2)
        lowered = jax.jit(jax.grad(lambda x: f(x)["y"])).lower(x)
        print(lowered.as_text(), lowered.compile()(x))
        with jax.checking_leaks(), jax.debug_nans(True):
            print(jax.jit(jax.vmap(jax.grad(lambda x: f(x)["y"])))(x))
            for value in (1.0, 1.0, -1.0):
                try:
                    jnp.log(value)
                except FloatingPointError:
                    print("NaN from", value)
        """,
    )
    assert [d.text("y") for _ in d.start(script, "y").stops()] == [
        "f32[2] [0.0, 0.0]",
        "f32[2] [0.0, 0.0] (vmap axis 0)",
    ]
    assert d.printed == d.run_plain(script)


LINEN = """
    import flax.linen as nn
    import optax
    from flax.training.train_state import TrainState

    class MLP(nn.Module):
        @nn.compact
        def __call__(self, x, training):
            hidden = nn.relu(nn.Dense(8)(x))  # @hidden
            return nn.Dense(1, name="head")(nn.Dropout(0.2, deterministic=not training)(hidden))

    @jax.jit
    def train(state, x, y, key):
        def loss_of(params):
            predicted = state.apply_fn({"params": params}, x, True, rngs={"dropout": key})
            error = predicted - y
            loss = jnp.mean(error**2)  # @loss
            return loss
        return state.apply_gradients(grads=jax.grad(loss_of)(state.params))

    x, y = jax.random.normal(jax.random.key(0), (16, 4)), jnp.ones((16, 1))
    params = MLP().init(jax.random.key(1), x, False)["params"]
    state = TrainState.create(apply_fn=MLP().apply, params=params, tx=optax.adam(0.01))
    for step in range(5):
        key = jax.random.key(step)
        outside = state.apply_fn({"params": state.params}, x, True, rngs={"dropout": key})
        state = train(state, x, y, key)
    print([leaf.tolist() for leaf in jax.tree.leaves(state)])
"""


def test_flax_linen_and_optax(d):
    script = d.write_script(HEADER, LINEN)
    d.start(script, {"line": "loss", "hitCondition": "3"}).stop()
    script_frame = [frame["name"] for frame in d.frames].index("<module>")
    assert d.text("step") == "2"
    expected = d.array("outside", script_frame)
    assert_allclose(d.array("predicted"), expected, atol=1e-6)
    assert_allclose(d.array("error"), expected - 1, atol=1e-6)
    assert_allclose(d.array("loss"), np.mean((expected - 1) ** 2), rtol=1e-5)
    assert_allclose(
        d.array("params['head']['kernel']"), d.array("state.params['head']['kernel']", script_frame)
    )
    assert (d.text("state.step"), d.text("state")) == ("i32[] 2", "TrainState 14 tensors, 149 elements")
    assert list(d.children(d.evaluate("state"))) == ["step", "params", "opt_state", "attributes"]
    assert d.hover("hidden", "hidden").startswith("f32[16,8] ∈[0, ")

    d.break_on_nodes("gradients/MLP/head/dot_general/dot_general", "optimizer/sqrt")
    assert d.go()["line"] == script.line("nn.Dense(1")
    assert d.frames[1]["name"] == "forward: MLP/head/dot_general (dot_general) f32[16,1]"
    assert d.go()["line"] == script.line("apply_gradients")
    d.clear_and_finish()
    assert d.printed == d.run_plain(script)


@pytest.mark.parametrize("wrap", ["nnx.jit", ""], ids=["jit", "eager"])
def test_flax_nnx(d, wrap):
    script = d.write_script(
        HEADER,
        f"""
        import optax
        from flax import nnx

        class Net(nnx.Module):
            def __init__(self, rngs):
                self.blocks = nnx.List([nnx.Linear(2, 2, rngs=rngs) for _ in range(2)])

            def __call__(self, x):
                for block in self.blocks:
                    x = block(x)  # @block
                return x

        def train(model, optimizer, x):
            optimizer.update(model, nnx.grad(lambda model: model(x).sum())(model))

        train = {wrap}(train)
        model = Net(nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
        for step in range(3):
            train(model, optimizer, jnp.ones((1, 2)))
        print(model.blocks[0].kernel[...].tolist())
        """,
    )
    d.start(script, nodes=[{"name": "blocks.1/dot_general", "hitCondition": "2"}])
    assert d.stop()["line"] == script.line("block")
    assert d.text("self") == "Net 4 tensors, 12 elements"
    assert_allclose(d.array("x @ block.kernel[...]"), d.array("out"), rtol=1e-6)
    layer = d.children(d.children(d.evaluate("self"))["blocks"])["[1]"]
    assert d.values(layer)["kernel"] == d.text(layer["evaluateName"] + ".kernel") == d.text("inputs[1]")
    d.finish()
    assert d.printed == d.run_plain(script)


@EITHER
@pytest.mark.parametrize(
    ("expression", "op"),
    [
        ("wide + jnp.ones(5)", "add"),
        ("wide.reshape(7)", "reshape"),
        ("jnp.einsum('ij,ij', wide, wide.T)", "einsum"),
        ("[wide][3]", None),
    ],
)
def test_errors(d, wrap, expression, op):
    script = d.write_script(
        HEADER,
        f"""
        def fail(x):
            wide = x * 2  # @wide
            return {expression}  # @failing

        {wrap}(fail)(jnp.ones((2, 3)))
        """,
    )
    assert d.start(script, on_thread=True).stop()["line"] == script.line("failing")
    if op:
        assert (d.node, d.frames[1]["line"]) == (f"fail/{op}", script.line("wide"))
        assert d.text("wide").startswith("f32[2,3] ")
    else:
        assert d.node == "fail"
    d.finish()


@pytest.mark.both_pythons
def test_arrays_sharded_over_several_devices(debug, run_plain, write):
    script = write("""
        import jax
        import jax.numpy as jnp
        import numpy as np
        jax.config.update("jax_num_cpu_devices", 4)

        @jax.jit
        def f(x):
            doubled = x * 2  # @doubled
            specs = {"in_specs": jax.P("rows"), "out_specs": jax.P("rows")}
            rows = jax.shard_map(lambda part: part.sum(0, keepdims=True), **specs)
            return rows(doubled).sum()  # @sum

        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            mesh = jax.make_mesh((4,), ("rows",), (kind,))
            with jax.set_mesh(mesh):
                values = np.arange(400_000.0).reshape(400, 1000)
                x = jax.device_put(values, jax.P("rows"))
                print(f(x))
    """)
    d = debug(script, "doubled", "sum", "part.sum")
    lines = []
    for top in d.stops():
        lines.append(top["line"])
        if top["name"].startswith("f/mul"):
            assert (
                d.text("doubled")
                == "f32[400,1000] ∈[0, 799998] μ=399999 σ=230940 █████ sharded over 4 cpu devices"
            )
            page = d.children(d.children(d.evaluate("doubled"))["[100:200]"])
            assert d.values(d.children(page["[101]"])["[0:100]"])["[1]"] == "202002.0"
        elif top["line"] == script.line("sum"):
            assert_allclose(d.array("out"), 399_999 * 400_000, rtol=1e-5)
    assert lines.count(script.line("doubled")) == lines.count(script.line("sum")) == 2
    assert "cannot stop at nodes that run in shard_map" in d.output
    assert all(line in d.output for line in run_plain(script).splitlines())


def test_known_calls_return_to_the_fast_path_after_a_stop(d):
    script = d.write_script(
        HEADER,
        """
        import sys

        def slow_calls(work):
            names = []
            sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name))
            work()
            sys.setprofile(None)
            return names.count("cache_miss")

        double, x = jax.jit(lambda x: x * 2), jnp.ones(3)
        print(*[bool(slow_calls(lambda: double(jnp.sin(x)))) for _ in range(5)])
        """,
    )
    d.start(script, nodes=["op:sin"]).stop()
    d.clear_and_finish()
    assert d.printed.split()[::4] == ["True", "False"]


def test_a_long_replay_can_be_cancelled(d):
    script = d.write_script(
        HEADER,
        """
        spoil = jax.jit(lambda x: jnp.log(-lax.fori_loop(0, 10**6, lambda _, x: jnp.cos(x), x)))
        result = spoil(1.0)
        """,
    )
    d.start(script)
    task = d.event("progressStart")["body"]
    assert task["title"].startswith("Replaying")
    d.request("cancel", progressId=task["progressId"])
    assert d.stop()["line"] == script.line("result =")
    assert "cancelled" in d.request("exceptionInfo", threadId=d.stopped["threadId"])["description"]
    d.finish()


def test_functions_with_derivatives_of_their_own_in_eager_code(d):
    script = d.write_script(
        HEADER,
        """
        def loss_of(x):
            shares = jax.nn.softmax(x)
            return jax.nn.softplus(jax.nn.relu(shares)).sum()

        with jax.softmax_custom_jvp(True):
            jax.grad(loss_of)(jnp.arange(4.0))
        """,
    )
    d.start(script, nodes=[{"name": "*", "condition": "print(node.name, out.ndim)"}]).finish()
    forward = [each.removeprefix("loss_of/") for each in d.printed.split() if each.startswith("loss_of/")]
    assert forward[-7:] == ["sub", "exp", "reduce_sum", "div", "relu", "softplus", "reduce_sum_1"]
