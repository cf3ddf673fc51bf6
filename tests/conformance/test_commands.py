"""The commands, on each runtime and through both front ends."""

import re
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dialects import DIALECTS
from lsp_client import LanguageClient
from prompts import Console, Terminal, column

TRAINING = """
def loss_of(w, x):
    h = sin(x * w)  # @sin
    h = exp(h * 60)  # @exp
    return total(tanh(h / 1e20) + x * w)  # @loss

trainer = Trainer(loss_of, [0.0, 0.0])
batches = [array([0.5, 0.25])] * 7 + [array([float("inf"), 1.0])] * 2
for batch in batches:  # @start
    print("loss", float(trainer.step(batch)))
"""
X = np.array([0.5, 0.25])


@pytest.mark.parametrize("front", [Terminal, Console])
@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_a_session_at_the_prompt(dialect, mode, front, write, request):
    script, ops = write(dialect.header(mode == "compiled") + textwrap.dedent(TRAINING)), dialect.ops
    ask = front(request.config.getoption("--model-python") or dialect.python, script)
    request.addfinalizer(ask.close)
    folder = script.path.parent

    def elements(command):
        assert ask(f"{command} -w out.npy").endswith("Wrote out.npy.")
        return np.load(folder / "out.npy")

    assert ask("lt").startswith("No run is at hand.")
    assert "Paused after run 1\n" in ask("run")
    assert "Paused after run 3\n" in ask("run -t 2")
    [sin] = column(ask(f"lt -t {ops['sin']}$"), "tensor")
    node = sin.removesuffix(":0")
    assert_allclose(elements(f"pt {sin}"), np.sin(X * -0.2 * X), rtol=1e-4)
    assert ask("@[1]").startswith("[1] = -0.01249")
    assert ask("/f32").startswith("Match 1 of 1, on line 1\n")
    assert_allclose(elements(f"eval np.arcsin(`{sin}`) * 2"), -0.4 * X * X, rtol=1e-4)
    assert f"site: {script.path}:{script.line('sin')}\n" in ask(f"ni {node}")
    assert ask(f"li -t {node}").split("\n")[1].startswith(f"|- [{ops['mul']}] ")
    assert f"|- [{ops['mul']}] " in ask(f"lo -t {node}")
    assert column(ask("ls"), "file")[0] == str(script.path)
    assert re.search(rf"# @sin\n +└ .*{re.escape(sin)}\n", ask(f"ps -t '{script.path.name}'"))
    assert ask("ri").startswith("Run 3: ")
    if mode == "compiled":
        argument = re.search(r"\n  (\S+)  f32.2. .0.5, 0.25.", ask("ri"))[1]
        assert_allclose(elements(f"pf {argument}"), X)

    assert "Paused after run 4\n" in ask("run -p")
    assert column(ask(f"lp -t {ops['sin']}$"), "line") == [f"{script.path.name}:{script.line('sin')}"]
    assert re.search(r"\d [mu]?s +\d+ +h = sin", ask(f"ps '{script.path.name}'"))
    server = LanguageClient(folder)
    server.until(lambda: re.search(r"- took .*s in run 4", server.hover_text(script.path, "sin(x") or ""))
    server.close()

    assert ask(f"break '{script.path.name}:{script.line('exp')}' if run == 5").startswith("Breakpoint 1: ")
    assert " in run 5" in ask("continue")
    assert ask("where").startswith("> #0 ")
    assert ask("up").startswith("> #1 ← ")
    assert "(exp) f32[2]" in ask("down").lower()
    assert ask("inject $out np.ones(3, 'float32')").endswith("is f32[2], and the new value is f32[3].")
    assert ask("inject $out np.ones(2)").endswith("is f32[2], and the new value is f64[2].")
    assert ask(f"inject {sin} [1.0, 1.0]").startswith("Only an output of the node that has just run")
    assert ask("inject $out np.nan_to_num($out) * 0 + 1e30").endswith("[1e+30, 1e+30] (injected)")
    assert " in run 5 (changed)" in ask(":next")
    assert " in run 5 (changed), 1 back" in ask("back")
    assert "Paused at " in ask(":step")
    assert ask("delete") == "Removed 1 breakpoint."

    assert "Paused after run 5 (changed)\n" in ask("run")
    assert re.search("Run 7: .*, about to begin|Paused before run 7", ask("run -n"))
    arrival = ask("run -f has_inf_or_nan")
    assert "Paused after run 8\n" in arrival
    assert " in run 8 passed has_inf_or_nan\n" in arrival
    assert sin in column(ask("lt -f has_inf_or_nan"), "tensor")
    # A compiled run is checked once it is over. What the culprit has spoiled does not stop again.
    if "nonfinite at" not in arrival:
        arrival = ask("continue")
    assert re.search(rf"nonfinite at {node}\b", arrival)
    losses = [float(each) for each in re.findall(r"^loss (.*)", ask.finish(), re.MULTILINE)]
    # Both of the injected elements saturate the tanh, which is 0 in every other run.
    assert_allclose(losses[:7], -0.1 * (X * X).sum() * np.arange(7) + 2 * (np.arange(7) == 4), atol=1e-4)
