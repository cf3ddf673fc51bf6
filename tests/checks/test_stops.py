"""What a user sees and can do at a finding."""

import numpy as np
import pytest

import jax_faults
import pytorch_faults
import tensorflow_faults
from checking import finding_of, session_for
from lsp_client import LanguageClient

GROUPS = {name: pytest.mark.xdist_group(f"checks in {name}") for name in ("pytorch", "jax", "tensorflow")}
PRELUDES = {"pytorch": pytorch_faults, "jax": jax_faults, "tensorflow": tensorflow_faults}
LATE = {
    "pytorch": """
        mask = torch.tensor([False, True, False])
        def step(gap):
            scores = model(x).masked_fill(mask, float("-inf")).log_softmax(1)
            spread = scores.exp()[:, :1] * 0 + gap
            logs = torch.log(spread)  # @fault
            train(logs.sum() + torch.nan_to_num(torch.sqrt(x)).sum())
    """,
    "jax": """
        @functools.partial(jax.jit, donate_argnums=0)
        def update(w, gap):
            scores = jnp.where(jnp.arange(3) == 1, -jnp.inf, x @ w)
            spread = jnp.exp(scores)[:, :1] * 0 + gap
            logs = jnp.log(spread)  # @fault
            return w + logs.sum() * 1e-6, scores
        def step(gap):
            global w
            w, _ = update(w, gap)
    """,
    "tensorflow": """
        @tf.function(input_signature=[tf.TensorSpec([])])
        def step(gap):
            scores = tf.where([False, True, False], -np.inf, tf.nn.dropout(x, 0.5) @ w)
            spread = tf.exp(scores)[:, :1] * 0 + gap
            logs = tf.math.log(spread)  # @fault
            w.assign_add(w * 0 + tf.reduce_sum(logs) * 1e-6)
            return scores
    """,
}


@pytest.mark.parametrize("framework", [pytest.param(name, marks=group) for name, group in GROUPS.items()])
def test_a_fault_at_step_2000_has_its_values_and_memory_has_not_grown(shared_sessions, python, framework):
    d = session_for(shared_sessions, python, framework, ["nonfinite"])
    loop = """
        import gc, psutil, sys
        def used():
            gc.collect()
            return psutil.Process().memory_info().rss, len(gc.get_objects()), sys.getallocatedblocks()
        marks = []
        for count in range(1, 2010):
            marks += [used()] if count in (500, 1250, 1999) else []
            step(float(count != 2000))
    """
    script = d.write_script(PRELUDES[framework].PRELUDE, LATE[framework], loop)
    assert d.start(script).stop()["line"] == script.line("fault")
    assert (d.text("count"), d.hover("spread", "fault")) == ("2000", f"f32[6,1] {[[0.0]] * 6}")
    assert not d.array("inputs[0]").any() and np.isneginf(d.array("out")).all()
    memory, objects, blocks = d.array("np.diff(marks, axis=0)").T
    # A leak of one block in each step shows in both halves. Resident memory swings by some megabytes anyway.
    assert memory.sum() < 16 << 20 and objects.sum() < 750 and blocks.min() < 700
    d.finish()


@GROUPS["jax"]
def test_the_stack_follows_the_path_and_the_replay_can_be_stepped(shared_sessions, python):
    d = session_for(shared_sessions, python, "jax", ["nonfinite"])
    script = d.write_script(
        jax_faults.PRELUDE,
        """
        @jax.jit
        def loss_of(p):
            shifted = p - 1
            logs = jnp.log(shifted)  # @log
            doubled = logs * 2  # @mul
            return doubled.sum()  # @sum
        loss_of(jnp.array([2.0, 1.0]))
        loss_of(jnp.array([1.0, 1.0]))
        print("went on")  # @after
        """,
    )
    d.start(script).stop()
    assert [(each["name"], each["line"]) for each in d.frames[:3]] == [
        ("loss_of/log (log) f32[2]", script.line("log")),
        ("→ loss_of/mul (mul) f32[2]", script.line("mul")),
        ("→ loss_of/reduce_sum (reduce_sum) f32[]", script.line("sum")),
    ]
    assert d.scope("Inputs") == {"loss_of/sub:0": "f32[2] [1.0, 0.0]"}
    assert d.text("doubled", frame=1) == "f32[2] 1 -Inf [0.0, -inf]"
    assert d.go("stepBack")["name"].startswith("loss_of/sub") and d.stopped["reason"] == "step"
    d.go("stepIn")
    assert finding_of(d)[0] == "nonfinite"
    assert "went on" in d.finish()


@GROUPS["pytorch"]
def test_each_culprit_stops_once_and_a_new_one_stops_too(shared_sessions, python):
    d = session_for(shared_sessions, python, "pytorch", ["nonfinite"])
    script = d.write_script(
        pytorch_faults.PRELUDE,
        """
        for _ in range(3):
            train(torch.sqrt(model(x)).sum())  # @first
            print(model(x).sum().item())
        print((torch.zeros(2) / 0).tolist())  # @second
        """,
    )
    assert [top["line"] for top in d.start(script).stops()] == [script.line("first"), script.line("second")]


@GROUPS["pytorch"]
def test_nonfinite_any_stops_at_a_harmless_one_and_not_at_what_follows(shared_sessions, python):
    d = session_for(shared_sessions, python, "pytorch", ["nonfinite-any"])
    script = d.write_script(
        pytorch_faults.PRELUDE, "logs = torch.log(torch.tensor([1.0, 0.0]))  # @log\n(logs * 2).exp()"
    )
    assert d.start(script).stop()["line"] == script.line("log")
    assert finding_of(d) == ("nonfinite-any", "log of 0 gives -Inf in 1 of 2 elements, first at [1].")
    d.finish()


@GROUPS["tensorflow"]
def test_a_run_that_cannot_be_replayed_says_so_and_is_then_watched(shared_sessions, python):
    d = session_for(shared_sessions, python, "tensorflow", ["nonfinite"])
    script = d.write_script(
        tensorflow_faults.PRELUDE,
        """
        @tf.function
        def epoch(batches):
            total = 0.0
            for batch in batches:
                total += tf.sqrt(batch)  # @sqrt
            return total
        batches = tf.data.Dataset.from_tensor_slices([4.0, -1.0])
        for _ in range(3):
            epoch(iter(batches))  # @call
        """,
    )
    assert d.start(script).stop()["line"] == script.line("call")
    assert "The node to blame is not known, because" in finding_of(d)[1]
    assert d.go()["line"] == script.line("sqrt") and d.array("inputs[0]") == -1
    d.finish()


def test_a_finding_is_a_diagnostic_until_its_line_is_edited_or_a_launch_is_clean(debug, write, folder):
    text = "import sys, torch\n名 = '😀'; logs = torch.log(torch.tensor(float(sys.argv[1])))  # @log\nprint(logs)\n"
    script, client = write(text), LanguageClient(folder)

    def published():
        return client.wait(lambda message: message.get("method") == "textDocument/publishDiagnostics")[
            "params"
        ]

    d = debug(script, args=["0"])
    assert {"filter": "nonfinite", "default": True}.items() <= d.capabilities["exceptionBreakpointFilters"][
        3
    ].items()
    d.stop()
    [diagnostic] = published()["diagnostics"]
    d.finish()
    assert diagnostic["range"]["start"] == {"line": 1, "character": script.column("log", "torch.log") - 1}
    assert (diagnostic["code"], diagnostic["message"][:19]) == ("nonfinite", "log of 0 gives -Inf")
    client.until(lambda: "⚠ NaN or Inf in run 1" in client.hints(script.path).get("log", ""))
    client.show(script.path).show(script.path, f"# A new line.\n{text}")
    assert published()["diagnostics"][0]["range"]["start"]["line"] == 2
    client.show(script.path, text.replace("torch.log", "torch.exp"))
    assert published()["diagnostics"] == []
    client.show(script.path, text)
    assert published()["diagnostics"] == [diagnostic]
    debug(script, args=["1"]).finish()
    assert published() == {"uri": script.path.as_uri(), "diagnostics": []}
    client.close()


def test_launch_keys_choose_and_silence(debug, write):
    script = write("""
        import torch
        print(torch.zeros(1).log(), torch.zeros(1) / 0)
        column = torch.ones(2, 1)
        column + torch.ones(2)  # @pairs
    """)
    d = debug(script, ignore=["op:log", "di?"], check=["broadcast"])
    assert [top["line"] for top in d.stops()] == [script.line("pairs")]
    debug(script, noCheck=["nonfinite"]).finish()
    with pytest.raises(Exception, match="no check named 'nan'"):
        debug(script, check=["nan"])
