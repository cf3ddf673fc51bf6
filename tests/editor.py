"""Real VS Code: code-server, driven through Chromium."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
from playwright.sync_api import Error, TimeoutError, expect, sync_playwright

PATIENCE_MS = 90_000
SYSTEM_PATH = "/usr/bin:/bin"
SETTINGS = {
    "workbench.colorTheme": "Dark Modern",
    "workbench.startupEditor": "none",
    "workbench.tips.enabled": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    # With no GPU, each frame of an animation takes the cores from the script.
    "editor.cursorBlinking": "solid",
    "workbench.reduceMotion": "on",
    "git.enabled": False,
    "debug.toolBarLocation": "docked",
    "terminal.integrated.gpuAcceleration": "off",
    "remote.autoForwardPorts": False,
    "security.workspace.trust.startupPrompt": "never",
}
expect.set_options(timeout=PATIENCE_MS)


class Editor:
    """One installation, with a home of its own."""

    def __init__(self, home, path=os.environ["PATH"]):
        self.home = Path(home)
        self.code_server = shutil.which("code-server")
        assert self.code_server, "code-server is not on PATH. scripts/test installs it."
        self.options = ["--user-data-dir", f"{home}/data", "--extensions-dir", f"{home}/extensions"]
        path = os.pathsep.join([os.path.dirname(self.code_server), path])
        self.environment = os.environ | {
            "PATH": path,
            "XDG_CONFIG_HOME": str(home),
            "XDG_DATA_HOME": str(home),
            "EXTENSIONS_GALLERY": "{}",
        }
        # As when started by the `code` command, which keeps PATH instead of asking a login shell.
        self.environment["VSCODE_CLI"] = "1"
        (self.home / "data" / "User").mkdir(parents=True)
        (self.home / "data" / "User" / "settings.json").write_text(json.dumps(SETTINGS))

    def install_with_tensordbg(self, python=sys.executable):
        command = [python, "-m", "tensordbg", "install-extension", "--editor", self.code_server]
        subprocess.run([*command, "--", *self.options], env=self.environment, check=True)

    def install_by_hand(self, vsix):
        command = [self.code_server, *self.options, "--install-extension", vsix]
        subprocess.run(command, env=self.environment, check=True)

    @contextlib.contextmanager
    def open(self, file, is_trusted=True):
        quiet = ["telemetry", "update-check", "getting-started-override", "proxy"]
        quiet += ["workspace-trust"] * is_trusted
        command = [self.code_server, *self.options, "--bind-addr", "127.0.0.1:0", "--auth", "none"]
        server = subprocess.Popen(
            command + [f"--disable-{name}" for name in quiet],
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            address = next(
                m[0] for line in server.stdout if (m := re.search(r"http://127\.0\.0\.1:\d+", line))
            )
            with _browser_page() as page:
                page.goto(f"{address}/?folder={quote(str(file.parent))}")
                window = Window(page, self.home, server.pid)
                window.open(file.name)
                expect(page.locator(".view-line").first).to_be_visible()
                if is_trusted:
                    window.wait_for_debuggers()
                try:
                    yield window
                except BaseException:
                    window.screenshot("failure")
                    raise
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@contextlib.contextmanager
def _browser_page():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        page = browser.new_page(viewport={"width": 1360, "height": 800})
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


class Window:
    def __init__(self, page, home, server):
        self.page, self._home, self._server = page, home, psutil.Process(server)
        self.highlights = page.locator(".view-overlays [class*=TextEditorDecorationType]")
        self.stack = page.locator(".debug-call-stack .stack-frame")
        self.variables = page.locator(".debug-variables")
        self.terminal = page.locator(".terminal-wrapper.active .xterm-rows")

    def wait_for_debuggers(self):
        """Until the extension host is up, F5 only opens the Run and Debug view."""
        # Not "Start Debugging", which is also how a command that is always listed begins.
        title = "Debug: Start Without Debugging"
        command = self.page.locator(".quick-input-list .monaco-list-row", has_text=re.compile(f"^{title}"))
        for _ in range(PATIENCE_MS // 1000):
            self.press("F1")
            self.page.locator(".quick-input-box input").fill(f">{title}")
            try:
                return command.first.wait_for(timeout=1000)
            except TimeoutError:
                continue
            finally:
                self.press("Escape")
        raise AssertionError("VS Code has no debugger")

    def wait_for_extensions(self):
        """Until those that the open file activates have started."""
        self.command("Developer: Show Running Extensions")
        # Emmet waits for any language, as tensordbg's does for Python.
        expect(self.page.locator(".runtime-extensions-editor .extension", has_text="Emmet")).to_contain_text(
            "ms"
        )
        self.command("View: Close Editor")

    def until(self, holds):
        for _ in range(PATIENCE_MS // 100):
            if holds():
                return
            self.page.wait_for_timeout(100)
        raise AssertionError("It never came to hold")

    def commands(self):
        """The command line of each process that the editor has started."""
        found = []
        for process in self._server.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found.append(process.cmdline())
        return list(filter(None, found))

    def open(self, name):
        self.page.locator(".explorer-folders-view .monaco-list-row", has_text=name).dblclick()
        expect(self.page.locator(".tab.active")).to_contain_text(name)

    def line(self, text):
        return self.page.locator(".editor-instance .view-line", has_text=re.compile(text.replace(" ", r"\s")))

    def toggle_breakpoint(self, text):
        self.line(text).click(position={"x": 4, "y": 8})
        self.page.keyboard.press("F9")
        expect(self.page.locator(".glyph-margin-widgets .codicon-debug-breakpoint").first).to_be_visible()

    def command(self, title, *answers):
        """Each answer is the text of a prompt, and what to type there."""
        # A stop moves the focus a little later, which closes the palette.
        for _ in range(PATIENCE_MS // 6000):
            self.press("F1")
            with contextlib.suppress(TimeoutError):
                self.page.locator(".quick-input-box input").fill(f">{title}", timeout=3000)
                self.page.locator(".quick-input-list .monaco-list-row", has_text=title).first.click(
                    timeout=3000
                )
                break
        for prompt, answer in answers:
            expect(self.page.locator(".quick-input-widget")).to_contain_text(prompt)
            self.page.locator(".quick-input-box input").fill(answer)
            self.page.keyboard.press("Enter")

    def hover(self, text, indent=0):
        """Over the first word of the line that matches."""
        widget = self.page.locator(".debug-hover-widget")
        # A code lens that arrives meanwhile moves the line away from the pointer.
        # VS Code does not evaluate one position twice in a row, so a new try takes the next letter.
        for attempt in range(PATIENCE_MS // 3000):
            self.line(text).hover(position={"x": 14 + 8 * (indent + attempt % 2), "y": 8})
            with contextlib.suppress(TimeoutError):
                widget.wait_for(timeout=3000)
                break
            self.page.mouse.move(0, 0)
        return widget

    def panel(self, kind, known=()):
        """The document of a webview of that kind that is not known yet."""
        for _ in range(PATIENCE_MS // 20):
            for frame in (each for each in self.page.frames if each not in known):
                with contextlib.suppress(Error):
                    if frame.name.endswith("-frame") and frame.locator(f"link[href$='{kind}.css']").count():
                        return frame
            self.page.wait_for_timeout(20)
        raise AssertionError(f"No {kind} panel has opened")

    def choose(self, target, item):
        """From the context menu."""
        target.click(button="right")
        entry = self.page.locator(".monaco-menu .action-item", has_text=item).first
        entry.hover()
        # For its first moments, the menu ignores the mouse.
        self.press("Enter")

    def set_theme(self, name):
        workbench = self.page.locator(f".monaco-workbench.{'vs' if name == 'Light' else 'vs-dark'}")
        if not workbench.count():
            self.command("Preferences: Toggle between Light/Dark Themes")
        expect(workbench).to_have_count(1)

    def screenshot(self, name):
        self.page.screenshot(path=self._home / f"{name}.png")

    def press(self, key):
        self.page.keyboard.press(key)
