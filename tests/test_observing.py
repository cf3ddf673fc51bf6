"""Observing first runs for the source index: what it finds in each framework, and that it changes nothing."""

import json
import subprocess

from conftest import ROOT
from lsp_client import LanguageClient


def hints_of(script):
    server = LanguageClient(script.path.parent)
    hints = server.hints(script.path)
    server.close()
    return hints


def test_the_line_fit_has_the_nodes_that_tfdbg_gives_each_line(debug, sample, python):
    script = sample("line_fit.py")
    oracle = [python, ROOT / "tests" / "tfdbg_oracle.py", script.path]
    with subprocess.Popen(oracle, stdout=subprocess.PIPE, text=True) as tfdbg:
        debug(script).finish()
        theirs = json.loads(tfdbg.stdout.readlines()[-1])["ps"]
    server = LanguageClient(script.path.parent)
    ours = {str(n): nodes for n in range(1, len(script.lines)) if (nodes := server.nodes_on(script.path, n))}
    assert ours == theirs
    assert ours[str(script.line("sse = "))] == ["sub", "Square", "Const", "sse"]
    assert server.hints(script.path)['y_hat = tf.multiply(k, x, name="y_hat")'] == "Mul f32[100]"
    server.close()


def test_a_session_whose_feeds_vary_and_whose_graph_grows(debug, write):
    script = write("""
        import numpy as np
        import tensorflow.compat.v1 as tf

        tf.disable_eager_execution()
        x, other = tf.placeholder(tf.float32, [None, None]), tf.placeholder(tf.float32)
        flat = tf.reshape(x[:, ::-1], tf.shape(x))[..., None]  # @flat
        kept = tf.boolean_mask(x, x > 0)  # @kept
        twice = other * 2  # @twice
        with tf.Session() as sess:
            sess.run(twice, {other: np.ones((3, 4))})
            for step in range(40):
                sess.run([flat, kept], {x: np.ones((5 if step < 30 else 2, 6))})
                sess.run(tf.negative(x), {x: np.ones((5, 6))})  # @grown
    """)
    debug(script).finish()
    hints = {marker: hint.partition(" +")[0] for marker, hint in hints_of(script).items()}
    assert (hints["flat"], hints["twice"]) == ("StridedSlice f32[?,6,1]", "Mul f32[3,4]")
    assert (hints["kept"], hints_of(script)["grown"]) == ("GatherV2 f32[?]", "Neg f32[5,6]")


def test_keras_layers_library_sources_and_calling_lines(debug, write):
    script = write("""
        import keras
        import numpy as np
        import tensorflow as tf
        from tensorflow.python import pywrap_tfe

        model = keras.Sequential([
            keras.Input((4,)),
            keras.layers.Dense(8, activation="relu"),  # @hidden
            keras.layers.Dense(2),
        ])

        @tf.function
        def halve(x):
            return tf.cond(x[0, 0] > 0, lambda: x / 2, lambda: x)

        @tf.function
        def predict(x):
            return tf.sin(halve(model(x)))

        for size in (3, 3, 3, 6):
            first = predict(tf.ones((size, 4)))  # @first
            print(size, "tensordbg" not in str(pywrap_tfe.TFE_Py_FastPathExecute.__module__))
        second = predict(tf.ones((3, 4)))  # @second
        print(keras.src.layers.core.dense.__file__)
    """)
    d = debug(script, filters=["uncaught"])
    d.finish()
    *unhooked, dense = d.stdout.splitlines()
    assert unhooked == ["3 False", "3 True", "3 True", "6 False"]
    server = LanguageClient(script.path.parent)
    hints = server.hints(script.path)
    assert (hints["hidden"].split()[:2], hints["first"].split()[:2]) == (
        ["Relu", "f32[?,8]"],
        ["Sin", "f32[?,2]"],
    )
    assert hints["second"].startswith("Sin f32[3,2] +")
    assert "cond/truediv" in server.nodes_on(script.path, script.line("return tf.sin"))
    assert server.hints(dense)["x = ops.matmul(inputs, self.kernel)"].startswith("MatMul f32[?,?]")
    labels = [row["label"] for row in server.tree()]
    assert (labels[0], "dense.py" in labels) == (script.path.name, True)
    server.close()


def test_jax_calling_lines_loops_and_libraries(debug, write):
    script = write("""
        import flax.linen as nn
        import jax
        import jax.numpy as jnp

        layer = nn.Dense(3)
        params = layer.init(jax.random.key(0), jnp.ones((1, 3)))

        @jax.jit
        def predict(params, x):
            def body(h, _):
                return jnp.tanh(h * x), None  # @body
            h, _ = jax.lax.scan(body, layer.apply(params, x), length=4)
            return jax.lax.while_loop(lambda v: v.sum() < x.max(), lambda v: v + h, h)  # @while

        x = jnp.ones((2, 3))
        for step in range(3):
            predict(params, x)  # @first
        jax.lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)  # @outside
        flat = predict(params, x).ravel()  # @mixed
        predict(params, x)  # @second
    """)
    debug(script).finish()
    server = LanguageClient(script.path.parent)
    hints = server.hints(script.path)
    assert (hints["body"], hints["while"]) == ("tanh f32[2,3] +1", "while f32[2,3] +4")
    assert hints["first"] == hints["second"]
    assert (hints["outside"].split()[:2], hints["mixed"].split()[:2]) == (
        ["while", "i32[]"],
        ["reshape", "f32[6]"],
    )
    assert "- inputs: Dense/add, x\n" in server.hover_text(script.path, "* x")
    assert "- inputs: x\n" in server.hover_text(script.path, "x.max")
    assert "linear.py" in [row["label"] for row in server.tree()]
    server.close()


def test_pytorch_is_observed_without_any_change(debug, write, run_plain):
    """Each of these goes another way, or fails, while a dispatch mode is on."""
    script = write("""
        import gc
        import hashlib
        import weakref

        import torch

        class Mine(torch.Tensor):
            pass

        torch.manual_seed(0)
        x = torch.randn(6, 64, 64, requires_grad=True)
        (x.prod(-1).sum() + x.masked_fill(x > 0, x[0, 0, 0]).sum()).backward()  # @backward
        with torch.no_grad():
            results = [x.grad, torch.linalg.svdvals(x), torch.linalg.eigvalsh(x), x[:1] @ x, Mine([1, 2]) * 2]
            results += [torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.detach(),))]
            results += [torch.export.export(torch.nn.Linear(64, 2), (x[0],)).module()(x[0])]
        print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in results)).hexdigest())

        model = torch.nn.Linear(2, 2)
        for _ in range(50):
            y = model(torch.ones(2)).exp()  # @model
        y.sum().backward()
        references = [weakref.ref(each) for each in (model, model.weight, y, y.untyped_storage())]
        del model, y
        gc.collect()
        print([each() for each in references])

        weight = torch.ones(3)
        for step in range(20_000):
            weight = weight - weight.sin() / 100  # @by-hand
            keys = torch._C._dispatch_tls_local_include_set()
        print(keys)
    """)
    plain = run_plain(script).splitlines()
    checked, d = debug(script), debug(script, filters=["uncaught"])
    checked.finish(), d.finish()
    assert plain[1] == "[None, None, None, None]"
    # The check stays on its dispatch key, and the index leaves it.
    assert (checked.stdout.splitlines()[:2], d.stdout.splitlines()) == (plain[:2], plain)
    hints = hints_of(script)
    assert (hints["model"], hints["by-hand"]) == ("exp f32[2] +5", "sub f32[3] +2")
    assert hints["backward"].endswith(" nodes")


def test_accumulated_gradients_and_a_folder_that_cannot_be_written(new_debugger, write):
    script = write("""
        import torch

        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(24):
            model(torch.ones(3, 2)).sum().backward()  # @backward
            print("Negative" in str(torch._C._dispatch_tls_local_include_set()), end=" ")
            if step % 8 == 7:
                optimizer.step()  # @update
    """)
    blocked = script.path.parent / "blocked"
    blocked.mkdir()
    (blocked / ".tensordbg").touch()
    plain, failing, off = (
        new_debugger().launch(script, filters=["uncaught"], **options)
        for options in ({}, {"workspaceFolder": str(blocked)}, {"index": False, "cwd": str(blocked)})
    )
    assert failing.finish().count("the index cannot be written") == 1
    assert "tensordbg" not in off.finish()
    plain.finish()
    assert plain.stdout.split() == ["True"] + ["False"] * 23
    assert off.stdout.split() == ["False"] * 24
    assert hints_of(script)["update"] == "add_ f32[2] +1"


def test_pytorch_programs_of_other_kinds(debug, write):
    script = write("""
        import torch
        from torch import func

        net, x = torch.nn.Linear(4, 6), torch.randn(20, 4)
        if hasattr(torch.jit, "script"):
            torch.jit.freeze(torch.jit.script(torch.nn.Linear(4, 2)).eval())(x)

        def loss_of(params, row):
            return func.functional_call(net, params, row).sum()  # @functional

        func.vmap(func.grad(loss_of), (None, 0))(dict(net.named_parameters()), x)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)

        def epoch():
            for _ in range(3):
                net(x).sum().backward()
                optimizer.step()

        for _ in range(4):
            epoch()
        net(x.view(2, 10, 4))
        a, b = x.max(1).values, torch.ones(5, 7)  # @pair
        p = x.half(); q = b.long()  # @two
    """)
    debug(script).finish()
    server = LanguageClient(script.path.parent)
    hints = server.hints(script.path)
    assert (hints["pair"], hints["two"]) == ("ones f32[5,7] +1", "_to_copy i64[5,7] +1")
    assert hints["functional"].startswith("sum f32[20] ")
    assert "Linear/view" not in server.hover_text(script.path, "max(1)")
    assert server.hover(script.path, "b = x.max") is None
    server.close()
