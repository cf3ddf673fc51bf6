"""What a debug run leaves in the source index, for each runtime, as the real language server shows it."""

import textwrap

import pytest

from dap_client import NEWER_PYTHON, Debugger, Script
from dialects import DIALECTS, JAX, MINDSPORE, PYTORCH
from lsp_client import LanguageClient, units

# As Notepad and a Chinese keyboard would have it: a BOM, CRLF and tabs.
TRAINING = """
def loss_of(w, x):
\th = sin(x * w)  # @sin
\t标签 = "数据😀"; h = tanh(h) + 1  # @tanh
\tratio = (h - h) / (h - h)  # @ratio
\treturn total(h * h)  # @loss

trainer, batch = Trainer(loss_of, [1.0, 2.0]), array([0.3, 0.4])
for step in range(int(__import__("os").environ["STEPS"])):
\ttrainer.step(batch)  # @step
after = exp(batch)  # @after
print(trainer.weights())
"""
VARIANTS = [
    pytest.param((dialect, is_compiled, dialect.python), id=f"{dialect.name}-{mode}")
    for dialect in DIALECTS
    for is_compiled, mode in [(False, "eager"), (True, "compiled")]
] + [pytest.param((JAX, False, str(NEWER_PYTHON)), id="jax-eager-newer")]


def index_sizes(folder):
    return sorted(path.stat().st_size for path in folder.glob(".tensordbg/index/*/*.graph"))


@pytest.mark.parametrize("case", VARIANTS)
def test_a_run_annotates_its_lines(case, folder, pytestconfig):
    dialect, is_compiled, python = case
    ops, path = dialect.ops, folder / "训练 script.py"
    text = dialect.header(is_compiled) + textwrap.dedent(TRAINING)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    server, script = LanguageClient(folder).show(path), Script(path)
    assert server.hints(path) == {}

    # MindSpore's graphs do not give their source lines, so a run has to go node by node.
    first = [{"name": "*", "condition": "False"}] * (is_compiled and dialect is MINDSPORE)
    d = Debugger(pytestconfig.getoption("--model-python") or python)
    d.launch(script, {"line": "step", "condition": "step == 3"}, env={"STEPS": "60"}, nodes=first).stop()
    d.break_on_nodes()
    server.until(lambda: "loss" in server.hints(path))
    hints = server.hints(path)
    # In a TensorFlow graph, a constant is a node, and so is reading a variable.
    constants = is_compiled and dialect.name == "tensorflow"
    assert hints["sin"] == f"{ops['sin']} f32[2] +{1 + constants}"
    assert hints["tanh"] == f"{ops['add']} f32[2] +{1 + constants}"
    assert hints["loss"] == f"{ops['total']} f32[] +{1 + constants}"
    assert "step" in hints
    assert "after" not in hints
    early = index_sizes(folder), server.tree()[0]["description"]

    line = server.lines(path)[script.line("tanh") - 1]
    ends = {hint["position"]["line"] + 1: hint["position"]["character"] for hint in server.raw_hints(path)}
    assert ends[script.line("tanh")] == units(line)
    start, hovered = units(line[: line.index("tanh(h)")]), server.hover(path, "tanh(h)")["range"]
    assert (hovered["start"]["character"], hovered["end"]["character"]) == (start, start + 7)
    heading, *facts = server.hover_text(path, "tanh(h)").split("\n\n")[0].split("\n")
    assert heading.endswith(f"({ops['tanh']}) f32[2]")
    assert facts[0].startswith("- inputs: ")
    assert facts[0].endswith(ops["sin"])
    assert "add" in facts[1].lower().removeprefix("- recipients: ").partition(",")[0]
    if not (is_compiled and dialect is PYTORCH):
        assert facts[2].startswith("- gradient nodes: gradient")

    d.break_on_lines({"line": "step", "condition": "step == 58"})
    d.go()
    assert (index_sizes(folder), server.tree()[0]["description"]) == early

    d.break_on_lines({"line": "loss", "condition": "$run"})
    d.go()
    run, summary = d.text("int($run)"), d.hover("h", "sin")
    shown = d.inline_values()
    assert shown["sin"].endswith(f" = {summary}")
    assert shown["ratio"].endswith(" = f32[2] 2 NaN [nan, nan]")
    assert shown["loss"].endswith(f" = {d.text('$out')}")
    server.until(lambda: f"- run {run}: {summary}" in server.hover_text(path, "sin(x * w)"))
    server.until(lambda: server.hints(path)["ratio"].endswith(f"⚠ NaN in run {run}"))
    assert server.hints(path)["sin"] == hints["sin"]
    d.clear_and_finish()
    d.close()

    server.until(lambda: "after" in server.hints(path))
    assert server.hints(path)["after"].lower() == "exp f32[2]"
    morning = LanguageClient(folder).show(path, text)
    assert morning.hints(path) == server.hints(path)
    morning.close()
    server.close()
