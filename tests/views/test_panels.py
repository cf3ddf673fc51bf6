"""The panels in real VS Code."""

import re

import numpy as np
from playwright.sync_api import expect

from editor import Editor

SCRIPT = """
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    def fit(weight, x):
        scaled = x * weight
        return scaled.log().sum()

    a = torch.arange(6000.0).reshape(2, 100, 30) / 4
    a[1, 77, 3] = torch.nan
    b = DataLoader(TensorDataset(torch.tensor([5, 6, 7])), 2)
    named = {"<img src=x>": torch.ones(2, requires_grad=True)}
    optimizer = torch.optim.SGD(named.values(), 0.25)
    for step in range(3):
        optimizer.zero_grad()
        fit(*named.values(), torch.tensor([1.0, 1.5 - step])).backward()
        optimizer.step()
        a += step
"""


def test_each_panel_shows_what_the_script_has(tmp_path, write):
    script = write(SCRIPT)
    editor = Editor(tmp_path / "editor")
    editor.install_with_tensordbg()
    with editor.open(script.path) as window:
        page = window.page
        window.toggle_breakpoint(r"a \+= step")
        window.command("Show Training Health")
        health = window.panel("health")
        window.press("F5")
        expect(health.locator("tbody th")).to_have_text("named['<img src=x>']")
        # The weights have gone from 1 to 0.75, each with a gradient of 1.
        expect(health.locator("td")).to_have_text(["1", "1.061", "1.414", "0.25", "0%", "0%", "0", "0"])
        expect(health.locator(".curves")).to_contain_text("0.4055 in run 1")
        window.command("View: Toggle Panel Visibility")
        for pane in ("Watch", "Call Stack", "Breakpoints"):
            page.locator(".pane-header", has_text=pane).click(position={"x": 9, "y": 9})

        row = window.variables.locator(".monaco-list-row")
        row.filter(has_text="DataLoader(batch_size=2)").click()
        row.filter(has_text="elements").click()
        expect(window.variables).to_contain_text("[i64[2] [5, 6]]")

        window.choose(row.filter(has_text="f32[2,100,30]"), "View Tensor")
        tensor = window.panel("tensor")
        cell, readout = tensor.locator("td[aria-selected]"), tensor.locator(".readout")
        expect(tensor.locator("tr").nth(2).locator("td").nth(1)).to_have_text("7.75")
        expect(tensor.locator(".legend .key")).to_have_text("NaN")
        window.press("n")
        expect(cell).to_have_text("nan")
        window.press("ArrowRight")
        expect(readout).to_have_text("[1, 77, 4] = 1328.5")
        tensor.get_by_label("Axis 0", exact=True).select_option("index")
        tensor.get_by_label("Index on axis 0").fill("1")
        expect(tensor.locator(".summary")).to_contain_text("f32[100,30] 1 NaN")
        tensor.get_by_label("Go to").fill("1, 2, 3")
        window.press("Enter")
        expect(cell).to_have_text("765.75")
        window.press("F5")
        expect(row.filter(has_text=re.compile("^step"))).to_contain_text("1")
        window.press("F10")
        expect(cell).to_have_text("766.75")
        tensor.get_by_label("Difference").check()
        expect(readout).to_have_text("[1, 2, 3] = 1.0")
        tensor.get_by_role("button", name="Save").click()
        expect(page.locator(".quick-input-box input")).to_have_value(re.compile(r"a\.npy$"))
        window.press("Enter")
        expect(tensor.locator(".status")).to_contain_text("Wrote")
        assert np.nansum(np.load(script.path.parent / "a.npy")) == 2999
        tensor.get_by_role("button", name="Images").click()
        expect(tensor.locator("figcaption")).to_have_text("[1,:,:]")

        window.line("import torch").first.click()
        expect(window.hover(r"a \+= step", indent=3)).to_contain_text("f32[2,100,30]")
        page.keyboard.down("Alt")
        page.locator(".monaco-hover a", has_text="Plot over Runs").click()
        page.keyboard.up("Alt")
        expect(health.locator(".curves figure")).to_contain_text(["loss", "ano value yet"])

        window.command("Show Graph")
        graph = window.panel("graph")
        graph.get_by_role("button", name="Run a Step").click()
        culprit = graph.locator(".box.culprit.path.current")
        expect(graph.locator(".arrow.path")).to_have_text("f32[2]")
        # The stop moves the cursor too, which has to come first.
        expect(page.locator(".editor-instance .active-line-number")).to_have_text("6")
        expect(page.locator(".exception-widget")).to_be_visible()
        window.line("import torch").first.click()
        expect(page.locator(".editor-instance .active-line-number")).to_have_text("1")
        graph.get_by_role("treeitem", name="fit/sum").click()
        expect(page.locator(".editor-instance .active-line-number")).to_have_text("6")
        expect(page.locator(".editor-instance .selected-text").first).to_be_visible()
        window.press("b")
        expect(graph.locator(".box.breakpoint")).to_have_attribute("aria-label", re.compile("^fit/sum"))
        graph.get_by_label("Search").fill("log")
        graph.get_by_role("button", name="fit/log", exact=True).click()
        expect(culprit).to_be_focused()
        window.press("v")
        seen = [tensor, window.panel("tensor", [tensor])]
        expect(seen[-1].locator("td")).to_have_text([re.compile(r"-0\.875"), "nan"])

        page.locator(".pane-header", has_text="Call Stack").click(position={"x": 9, "y": 9})
        window.choose(window.stack.nth(1), "View Tensor")
        seen.append(window.panel("tensor", seen))
        expect(seen[-1].get_by_label("Expression")).to_have_value("`fit/sum`")
        page.locator(".pane-header", has_text="Watch").click(position={"x": 9, "y": 9})
        window.command("Debug: Focus on Watch View")
        page.get_by_role("button", name="Add Expression").click()
        page.locator(".debug-watch input").fill("a[0] * 0 + 42")
        window.press("Enter")
        window.choose(page.locator(".debug-watch .monaco-list-row", has_text="all 42"), "View Tensor")
        expect(window.panel("tensor", seen).locator("td").first).to_have_text("42.0")

        window.command("Show Training Health")
        window.command("Remove All Breakpoints")
        window.press("F5")
        expect(health.locator(".status")).to_have_text("The script has ended.")
        expect(health.locator(".curves")).to_contain_text("and 1 NaN or Inf in run 3")
