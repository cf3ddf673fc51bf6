import json
import os
import re
import shutil
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from dap_client import NEWER_PYTHON
from editor import SYSTEM_PATH, Editor
from recording import record
from tensordbg.environment.editor import VSIX


def test_f5_on_the_line_fit(tmp_path, sample):
    """No launch.json, no other extension, and neither tensordbg nor TensorFlow on the editor's PATH."""
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    with editor.open(sample("line_fit.py").path) as window:
        window.toggle_breakpoint("y_hat = ")
        window.press("F5")
        expect(window.stack.first).to_contain_text("y_hat (Mul) f32[100]")
        expect(window.variables).to_contain_text("y_hat:0")
        expect(window.hover("y_hat = ")).to_contain_text("f32[100] ∈[-0.497, 0.497] μ=0.0483 σ=0.303")
        window.press("F10")
        expect(window.stack.first).to_contain_text("sse (Sum) f32[]")
        window.page.get_by_role("button", name="Step Back").click()
        expect(window.stack.first).to_contain_text("Const (Const)")

        window.command("Remove All Breakpoints")
        window.command("Add Conditional Node Breakpoint", ("glob", "op:Apply*"), ("expression", "run == 4"))
        expect(window.page.locator(".debug-breakpoints")).to_contain_text("op:Apply*")
        window.press("F5")
        expect(window.stack.first).to_contain_text("ApplyGradientDescent")
        expect(window.terminal).to_contain_text("step 1: sse")
        window.press("F5")
        expect(window.terminal).to_contain_text("k = 2.992")
        expect(window.stack).to_have_count(0)


def test_f5_on_the_pytorch_sample(tmp_path, sample):
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    sample("masked_pooling.py")
    with editor.open(sample("torch_classifier.py").path) as window:
        window.command("Add Node Breakpoint", ("glob", "gradients/layers.1/relu/*"))
        expect(window.page.locator(".quick-input-widget")).to_be_hidden()
        window.line("import torch").first.click()
        window.press("F5")
        expect(window.stack.first).to_contain_text("gradients/layers.1/relu/threshold_backward")
        expect(window.stack.nth(1)).to_contain_text("forward: layers.1/relu (relu) f32[256,16]")
        expect(window.hover("hidden = ", indent=8)).to_contain_text("f32[256,16] ∈[0, ")
        window.command("Remove All Breakpoints")
        stop = window.page.get_by_role("button", name="Stop (").first
        expect(stop).to_be_visible()
        window.press("F5")
        expect(window.terminal).to_contain_text("accuracy")
        # Until the session is over, F5 does nothing.
        expect(stop).to_be_hidden()

        window.page.locator(".activitybar").get_by_role("tab", name=re.compile("^Explorer")).click()
        window.page.locator(
            ".explorer-folders-view .monaco-list-row", has_text="masked_pooling.py"
        ).dblclick()
        window.line("class Pooling").click()
        window.press("F5")
        expect(window.page.locator(".exception-widget")).to_contain_text("gives NaN in 5 of 20 elements")
        window.page.locator(".activitybar").get_by_role("tab", name=re.compile("^Run and Debug")).click()
        expect(window.stack.first).to_contain_text("Pooling/_softmax")
        expect(window.page.locator(".squiggly-error")).to_be_visible()


def test_hover_resolves_a_name_by_its_position(tmp_path, write):
    script = write("""
        import tensorflow as tf

        @tf.function
        def f(x):
            hidden = x * 2
            hidden = hidden + 1
            return hidden

        f(tf.constant([1.0, 2.0]))
    """)
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    with editor.open(script.path) as window:
        window.toggle_breakpoint("hidden = hidden")
        window.press("F5")
        expect(window.stack.first).to_contain_text("add (AddV2) f32[2]")
        expect(window.hover(r"hidden \+", indent=4)).to_contain_text("f32[2] [3.0, 5.0]")
        window.press("Escape")
        window.page.mouse.move(0, 0)
        expect(window.hover("hidden = x", indent=4)).to_contain_text("f32[2] [2.0, 4.0]")


def test_installed_by_hand_it_looks_on_path(tmp_path, write):
    script = write("import sys\nprint('running in', sys.prefix.rpartition('/')[2])\n", "where.py")
    tools = tmp_path / "tools"
    tools.mkdir()
    editor = Editor(tmp_path / "editor", os.pathsep.join([str(tools), str(NEWER_PYTHON.parent), SYSTEM_PATH]))
    editor.install_by_hand(VSIX)
    with editor.open(script.path) as window:
        window.press("F5")
        dialog = window.page.locator(".monaco-dialog-box")
        expect(dialog).to_contain_text(
            'The tensordbg server could not start (spawn tensordbg ENOENT). Install it with "pip'
        )
        dialog.get_by_role("button", name="Cancel").click()
        shutil.copy(os.path.join(os.path.dirname(sys.executable), "tensordbg"), tools)
        window.line("import sys").click()
        window.press("F5")
        expect(window.terminal).to_contain_text("running in newer-python")


def test_the_python_extensions_choice_comes_first(tmp_path, write):
    """Microsoft's extension is not on a public registry, so a stand-in serves its published API."""
    script = write("import sys\nprint('running in', sys.prefix.rpartition('/')[2])\n", "where.py")
    manifest = {"name": "python", "publisher": "ms-python", "version": "1.0.0", "main": "main.js"}
    manifest |= {"engines": {"vscode": "^1.90.0"}, "activationEvents": []}
    main = """exports.activate = () => ({environments: {
        getActiveEnvironmentPath: () => ({path: %s}),
        resolveEnvironment: async ({path}) => ({executable: {uri: require("vscode").Uri.file(path)}}),
    }})"""
    with zipfile.ZipFile(tmp_path / "python.vsix", "w") as vsix:
        vsix.writestr("extension/package.json", json.dumps(manifest))
        vsix.writestr("extension.vsixmanifest", "<PackageManifest/>")
        vsix.writestr("extension/main.js", main % json.dumps(str(NEWER_PYTHON)))
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    editor.install_by_hand(tmp_path / "python.vsix")
    with editor.open(script.path) as window:
        window.press("F5")
        expect(window.terminal).to_contain_text("running in newer-python")


@pytest.mark.long
def test_an_untrusted_folder_runs_nothing_until_it_is_trusted(tmp_path, folder, write):
    marks = tmp_path / "marks"
    marks.mkdir()
    (folder / ".vscode").mkdir()
    for name, real in {"server": f"{sys.executable} -P -m tensordbg", "python": sys.executable}.items():
        write(f'#!/bin/sh\ntouch {marks}/{name}\nexec {real} "$@"\n', name).path.chmod(0o755)
    script, _ = (write(f"open('{marks}/{name}', 'w')\n", f"{name}.py") for name in ("train", "tensordbg"))
    launch = {"name": "Train", "type": "tensordbg", "request": "launch", "program": "train.py"}
    write(json.dumps({"configurations": [launch | {"python": "./python"}]}), ".vscode/launch.json")
    settings = write(json.dumps({"tensordbg.path": "./server"}), ".vscode/settings.json")

    def ran():
        return {each.name for each in marks.iterdir()}

    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    with editor.open(script.path, is_trusted=False) as window:
        page, dialog = window.page, window.page.locator(".monaco-dialog-box")
        expect(page.locator(".statusbar")).to_contain_text("Restricted Mode")
        window.wait_for_extensions()
        window.press("F5")
        dialog.get_by_role("button", name="Cancel").click()
        window.command("Extensions: Show Installed Extensions")
        assert ran() == set()
        expect(page.locator(".extensions-list .monaco-list-row.disabled")).to_contain_text("tensordbg")
        window.screenshot("untrusted")

        # The same files do run once it is trusted, and the server even before F5.
        window.command("Workspaces: Manage Workspace Trust")
        page.locator(".workspace-trust-editor").get_by_role("button", name=re.compile("^Trust")).first.click()
        window.until(lambda: ran() == {"server"})
        window.wait_for_debuggers()
        window.press("F5")
        window.until(lambda: "train" in ran())
        expect(page.get_by_role("button", name="Stop (").first).to_be_hidden()
        assert ran() == {"server", "python", "train"}

        # And the server that was installed is not the folder's tensordbg.py.
        settings.path.write_text("{}")
        window.until(
            lambda: any(command[-4:] == ["-P", "-m", "tensordbg", "lsp"] for command in window.commands())
        )
        assert "tensordbg" not in ran()


def test_lines_show_their_nodes_after_f5_and_after_a_reload(tmp_path, sample):
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    with editor.open(sample("torch_classifier.py").path) as window:
        page, hidden = window.page, window.line(r"hidden\W+torch")
        expect(hidden).not_to_contain_text("f32")
        window.press("F5")
        expect(hidden).to_contain_text("relu f32[256,16] +5")
        expect(window.terminal).to_contain_text("accuracy")

        page.reload()
        expect(hidden).to_contain_text("relu f32[256,16] +5")
        window.wait_for_debuggers()
        window.line("import torch").first.click()
        page.keyboard.type("\n\n")
        hidden.get_by_text("relu", exact=False).first.hover(position={"x": 10, "y": 8})
        hover = page.locator(".monaco-hover", has_text="recipients")
        expect(hover).to_contain_text("layers.1/relu (relu) f32[256,16]")
        window.screenshot("hover")
        hover.get_by_text("layers.1/add", exact=True).click()
        expect(page.locator("#status\\.editor\\.selection")).to_contain_text("Col 16")

        window.command("Show Data Flow")
        flow = page.get_by_role("tree", name="Data Flow")
        flow.get_by_text("inputs").click()
        expect(flow).to_contain_text("layers.1/relu")
        page.get_by_role("button", name="Graph Sources Section").click()
        expect(page.get_by_role("tree", name="Graph Sources")).to_contain_text("147 nodes, 148 tensors")
        window.screenshot("views")
        window.command("Peek Call Hierarchy")
        expect(page.locator(".call-hierarchy")).to_contain_text("layers.1/relu")
        window.press("Escape")
        # Closing it moves the lines.
        expect(page.locator(".call-hierarchy")).to_have_count(0)
        page.wait_for_timeout(500)

        lenses = page.locator(".codelens-decoration", has_text=re.compile(r"^8\snodes")).first
        lenses.get_by_text("8 nodes").click()
        expect(page.locator(".quick-input-list")).to_contain_text("layers.0.linear/addmm")
        window.press("Escape")
        lenses.get_by_text("Break on nodes").click()
        window.press("F5")
        expect(window.stack.first).to_contain_text("layers.0/relu (relu)")
        expect(hidden).to_contain_text("relu = f32[256,16] ∈[0, ")
        expect(window.highlights).to_have_count(1)
        window.screenshot("stop")
        window.command("Remove All Breakpoints")
        window.press("F5")
        expect(window.highlights).to_have_count(0)
        window.command("Go to Node")
        page.locator(".quick-input-box input").fill("addmm head")
        page.locator(".quick-input-list .monaco-list-row", has_text=re.compile("^head/addmm")).click()
        expect(page.locator("#status\\.editor\\.selection")).to_contain_text("(19 selected)")


def test_commands_in_the_debug_console_and_set_value(tmp_path, sample):
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg()
    with editor.open(sample("line_fit.py").path) as window:
        page, console = window.page, window.page.locator(".repl")

        def enter(text):
            page.keyboard.insert_text(text)
            window.press("Enter")

        window.toggle_breakpoint("y_hat = ")
        window.press("F5")
        window.variables.get_by_text("y_hat:0").click(button="right")
        page.get_by_role("menuitem", name="Set Value").hover()
        window.press("Enter")
        window.variables.locator("input").fill("out * 0")
        window.press("Enter")
        expect(window.variables).to_contain_text("all 0 (injected)")

        window.command("Debug Console: Focus on Debug Console View")
        enter("run")
        expect(page.locator(".debug-pane", has_text="Call Stack")).to_contain_text(
            "Paused after run 2 (changed)"
        )
        expect(window.line("sse = ").first).to_contain_text("338.17")
        expect(console.locator(".monaco-editor.focused")).to_be_visible()
        enter("lt -n s[su]")
        expect(console).to_contain_text("2 tensors in run 2")
        page.keyboard.insert_text("pt y_h")
        window.press("Control+Space")
        expect(page.locator(".suggest-widget")).to_contain_text("y_hat:0")
        window.press("Tab")
        enter("[:3]")
        expect(console).to_contain_text("y_hat:0[:3]  f32[3] [0.0, -0.0, -0.0] (injected)")
        window.screenshot("console")
        enter("exit")
        expect(window.stack).to_have_count(0)


def test_open_recording(tmp_path, sample, bare_python):
    script = sample("masked_pooling.py")
    record(script, "recording", code=1)
    script.path.unlink()
    (notes := script.path.with_name("notes.txt")).write_text("The script is gone.")
    editor = Editor(tmp_path / "editor", SYSTEM_PATH)
    editor.install_with_tensordbg(bare_python)
    with editor.open(notes) as window:
        window.command("Open Recording")
        dialog = window.page.locator(".quick-input-widget")
        dialog.get_by_role("option", name="recording", exact=True).click()
        expect(dialog.get_by_role("option", name="sources")).to_be_visible()
        dialog.get_by_role("button", name="OK").click()
        expect(window.stack.first).to_contain_text("Pooling/_softmax")
        expect(window.variables).to_contain_text("_softmax:0")
        expect(window.line("weights = ")).to_be_visible()
        # When a stop has to open its file, VS Code may leave the widget out until the frame is selected.
        for position, output in [(1, "mul:0"), (0, "_softmax:0")]:
            window.stack.nth(position).click(position={"x": 20, "y": 8})
            expect(window.variables).to_contain_text(output)
        expect(window.page.locator(".exception-widget")).to_contain_text("gives NaN in 5 of 20 elements")
        expect(window.hover("weights = ", indent=18)).to_contain_text("f32[4,5] ")
        window.screenshot("recording")
        window.press("F11")
        expect(window.stack.first).to_contain_text("Pooling/mul")
