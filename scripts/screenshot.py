"""Run by scripts/screenshot."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from editor import Editor


def widen_side_bar(window):
    window.command("View: Toggle Panel Visibility")
    sash = window.page.locator(".part.sidebar").bounding_box()
    edge = sash["x"] + sash["width"]
    window.page.mouse.move(edge, 400)
    window.page.mouse.down()
    window.page.mouse.move(edge + 220, 400)
    window.page.mouse.up()
    window.variables.locator(".monaco-list-row", has_text="Inputs").click()


def line_fit(window):
    window.toggle_breakpoint("sse = tf")
    window.press("F5")
    expect(window.stack.first).to_contain_text("sse (Sum)")
    widen_side_bar(window)
    expect(window.variables).to_contain_text("Square:0")
    expect(window.hover("y_hat = ")).to_contain_text("statistics")


def finding(window):
    window.press("F5")
    expect(window.stack.first).to_contain_text("_softmax")
    widen_side_bar(window)
    window.page.locator(".pane-header", has_text="Watch").click()
    expect(window.variables).to_contain_text("-Inf")
    expect(window.page.locator(".squiggly-error")).to_be_visible()


for sample, stage in [("line_fit.py", line_fit), ("masked_pooling.py", finding)]:
    with tempfile.TemporaryDirectory() as home:
        samples = Path(home, "samples")
        samples.mkdir()
        editor = Editor(Path(home, "editor"))
        editor.install_with_tensordbg()
        with editor.open(Path(shutil.copy(f"samples/{sample}", samples))) as window:
            stage(window)
            window.page.screenshot(path=f"docs/{stage.__name__.replace('_', '-')}.png", animations="disabled")
