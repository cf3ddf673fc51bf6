"""Run by scripts/screenshot."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from editor import Editor

with tempfile.TemporaryDirectory() as home:
    samples = Path(home, "samples")
    samples.mkdir()
    editor = Editor(Path(home, "editor"))
    editor.install_with_tensordbg()
    with editor.open(Path(shutil.copy("samples/line_fit.py", samples))) as window:
        window.toggle_breakpoint("sse = tf")
        window.press("F5")
        expect(window.stack.first).to_contain_text("sse (Sum)")
        window.command("View: Toggle Panel Visibility")
        sash = window.page.locator(".part.sidebar").bounding_box()
        edge = sash["x"] + sash["width"]
        window.page.mouse.move(edge, 400)
        window.page.mouse.down()
        window.page.mouse.move(edge + 220, 400)
        window.page.mouse.up()
        window.variables.locator(".monaco-list-row", has_text="Inputs").click()
        expect(window.variables).to_contain_text("Square:0")
        expect(window.hover("y_hat = ")).to_contain_text("statistics")
        window.page.screenshot(path="docs/line-fit.png", animations="disabled")
