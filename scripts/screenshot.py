"""Run by scripts/screenshot. Arguments name the stages to take."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from editor import Editor


def drag_side_bar(window):
    sash = window.page.locator(".part.sidebar").bounding_box()
    edge = sash["x"] + sash["width"]
    window.page.mouse.move(edge, 400)
    window.page.mouse.down()
    window.page.mouse.move(edge + 220, 400)
    window.page.mouse.up()


def widen_side_bar(window):
    window.command("View: Toggle Panel Visibility")
    drag_side_bar(window)
    window.variables.locator(".monaco-list-row", has_text="Inputs").click()


def line_fit(window):
    window.toggle_breakpoint("sse = tf")
    window.press("F5")
    expect(window.stack.first).to_contain_text("sse (Sum)")
    widen_side_bar(window)
    expect(window.variables).to_contain_text("Square:0")
    expect(window.hover("y_hat = ")).to_contain_text("statistics")
    yield "line-fit"


def finding(window):
    window.press("F5")
    expect(window.stack.first).to_contain_text("_softmax")
    widen_side_bar(window)
    window.page.locator(".pane-header", has_text="Watch").click()
    expect(window.variables).to_contain_text("-Inf")
    expect(window.page.locator(".squiggly-error")).to_be_visible()
    yield "finding"


def ranks(window):
    window.press("F5")
    expect(window.page.locator(".exception-widget")).to_contain_text("on rank 1")
    widen_side_bar(window)
    for pane in ("Watch", "Breakpoints"):
        window.page.locator(".pane-header", has_text=pane).click()
    expect(window.variables).to_contain_text("Inf")
    yield "ranks"


def views(window):
    window.line("import t").first.click()
    window.press("Control+End")
    window.toggle_breakpoint("print")
    window.command("Show Training Health")
    window.press("F5")
    health = window.panel("health")
    for epoch in range(1, 5):
        expect(health.locator(".curves")).to_contain_text(f"in run {32 * epoch}")
        window.press("F5")
    expect(health.locator(".curves")).to_contain_text("in run 160")
    window.command("View: Toggle Panel Visibility")
    window.command("View: Toggle Primary Side Bar Visibility")
    yield "health"
    window.command("View Tensor", ("expression", "(waves[:4].sin() + 0.999999).sqrt() - 1"))
    tensor = window.panel("tensor")
    expect(tensor.locator(".summary")).to_contain_text("NaN")
    tensor.get_by_role("button", name="Next NaN").click()
    expect(tensor.locator("td[aria-selected]")).to_have_text("nan")
    yield "tensor"
    tensor.get_by_label("Expression").fill("images")
    tensor.get_by_label("Expression").press("Enter")
    tensor.get_by_role("button", name="Images").click()
    expect(tensor.locator("figure")).to_have_count(16)
    yield "images"
    tensor.get_by_role("button", name="Histogram").click()
    expect(tensor.locator(".bins > div")).to_have_count(60)
    yield "histogram"


def dataset(window):
    window.line("import t").first.click()
    window.press("Control+End")
    window.toggle_breakpoint("batch = session")
    window.press("F5")
    expect(window.stack.first).to_contain_text("module")
    window.command("Debug Console: Focus on Debug Console View")
    window.page.keyboard.type("pd iterator\n")
    expect(window.page.locator(".repl")).to_contain_text("It ends after")
    drag_side_bar(window)
    for pane in ("Watch", "Call Stack", "Breakpoints"):
        window.page.locator(".pane-header", has_text=pane).click(position={"x": 9, "y": 9})
    window.variables.locator(".monaco-list-row", has_text=re.compile("^dataset")).click()
    window.variables.locator(".monaco-list-row", has_text="elements").click()
    expect(window.variables).to_contain_text("i64[1,4]")
    # This covers the modules, whose values have the paths of the machine.
    window.page.locator(".pane-header", has_text="Breakpoints").click(position={"x": 9, "y": 9})
    yield "dataset"


def graph(window):
    window.command("Add Node Breakpoint", ("glob", "transformer.h.2.attn/*softmax"))
    window.line("import torch").first.click()
    window.press("F5")
    expect(window.stack.first).to_contain_text("softmax")
    window.command("Debug Console: Focus on Debug Console View")
    window.page.keyboard.type("run\n")
    expect(window.stack.first).to_contain_text("optimizer/")
    window.command("View: Toggle Panel Visibility")
    window.command("View: Toggle Primary Side Bar Visibility")
    window.command("Show Graph")
    expect(window.panel("graph").get_by_role("treeitem", name="h.5")).to_be_visible()
    yield "graph"
    window.panel("graph").get_by_role("treeitem", name="h.2").click()
    window.panel("graph").get_by_role("treeitem", name=re.compile("^mlp")).click()
    window.panel("graph").get_by_role("treeitem", name=re.compile("^act")).click()
    window.panel("graph").get_by_role("treeitem", name="tanh").click()
    yield "graph-opened"


def native(window):
    window.open("pool_pytorch.cc")
    window.toggle_breakpoint("= window_max")
    window.press("F5")
    expect(window.stack.first).to_contain_text("pool_pytorch.cc")
    window.command("View: Toggle Panel Visibility")
    drag_side_bar(window)
    window.page.locator(".pane-header", has_text="Watch").click(position={"x": 9, "y": 9})
    expect(window.variables).to_contain_text("f32[4,6]")
    yield "native"


STAGES = {
    "samples/line_fit.py": line_fit,
    "samples/masked_pooling.py": finding,
    "samples/two_ranks.py": ranks,
    "samples/deep_sigmoids.py": views,
    "samples/text_pipeline.py": dataset,
    "samples/native/pool_pytorch.py": native,
    "benchmarks/distilgpt2_step.py": graph,
}
# The docs have these. The others, and each in the light theme, are to look at.
IN_DOCS = {"line-fit", "finding", "health", "tensor", "dataset", "graph", "native", "ranks"}

for sample, stage in STAGES.items():
    if sys.argv[1:] and stage.__name__ not in sys.argv:
        continue
    with tempfile.TemporaryDirectory() as home:
        samples = Path(home, "samples")
        samples.mkdir()
        if stage is native:
            shutil.copytree(Path(sample).parent, samples, dirs_exist_ok=True)
        editor = Editor(Path(home, "editor"))
        editor.install_with_tensordbg()
        with editor.open(Path(shutil.copy(sample, samples))) as window:
            for name in stage(window):
                for theme in ("Dark", "Light"):
                    window.set_theme(theme)
                    if name != "line-fit":
                        window.page.mouse.move(20, 500)
                    window.page.wait_for_timeout(500)
                    path = (
                        f"docs/{name}"
                        if name in IN_DOCS and theme == "Dark"
                        else f".cache/screenshots/{name}-{theme}"
                    )
                    window.page.screenshot(path=f"{path}.png", animations="disabled")
                window.set_theme("Dark")
