"""The panels in real VS Code, from the key or the click to the drawn frame."""

import contextlib
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from editor import Editor

SHAPES = [(10_000, 10_000), (100_000_000,), (50, 20, 100, 1000), (33_333_334, 3)]
LARGE = """import numpy as np

def make(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    x.flat[77_777_777] = np.nan
    return x

for shape in {shapes}:
    large = make(shape)
    print(shape)
"""
# Dispatches the event, and waits for the frame after the element has changed.
TIMED = """async ([target, changing, type, options]) => {
    const start = performance.now();
    await new Promise((resolve) => {
        const what = {childList: true, subtree: true};
        new MutationObserver(resolve).observe(document.querySelector(changing), what);
        const Event = type === "wheel" ? WheelEvent : KeyboardEvent;
        document.querySelector(target).dispatchEvent(new Event(type, {bubbles: true, ...options}));
    });
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""
NAN_PIXELS = """(canvas) => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, n) => n % 4 === 0 && red === 255 && data[n + 1] === 0).length;
}"""


@contextlib.contextmanager
def opened(make_script):
    with tempfile.TemporaryDirectory() as home:
        (folder := Path(home, "work")).mkdir()
        editor = Editor(Path(home, "editor"))
        editor.install_with_tensordbg()
        with editor.open(Path(make_script(folder))) as window:
            yield window


def opening(window, command, kind, drawn):
    """The panel, and the seconds from choosing the command."""
    window.press("F1")
    window.page.locator(".quick-input-box input").fill(f">{command}")
    expect(window.page.locator(".quick-input-list .monaco-list-row").first).to_contain_text(command)
    if kind == "tensor":
        window.press("Enter")
        expect(window.page.locator(".quick-input-widget")).to_contain_text("expression")
        window.page.locator(".quick-input-box input").fill("large")
    start = time.perf_counter()
    window.press("Enter")
    panel = window.panel(kind)
    panel.wait_for_function("(selector) => document.querySelector(selector)", arg=drawn)
    return panel, time.perf_counter() - start


def close(window):
    window.command("View: Close Editors in Other Groups")


def large_script(folder):
    (folder / "large.py").write_text(LARGE.format(shapes=SHAPES))
    return folder / "large.py"


def tensors():
    print(
        "| shape | first opening | opening | pixels of the NaN | key to it | scroll | zoom |\n|"
        + " --- |" * 7
    )
    with opened(large_script) as window:
        window.toggle_breakpoint("print")
        for shape in SHAPES:
            window.line("import numpy").click()
            window.press("F5")
            expect(window.variables).to_contain_text(f"f32[{','.join(map(str, shape))}]")
            times = []
            for trial in range(5):
                window.page.wait_for_timeout(1500)
                panel, seconds = opening(window, "View Tensor", "tensor", ".values:has(.legend .key):has(td)")
                times.append(seconds)
                if trial < 4:
                    window.line("import numpy").click()
                    close(window)
            pixels = panel.locator(".heat canvas").evaluate(NAN_PIXELS)
            key = panel.evaluate(TIMED, [".grid", "table", "keydown", {"key": "n"}])
            expect(panel.locator("td[aria-selected]")).to_have_text("nan")
            scrolls = [
                panel.evaluate(TIMED, [".grid", "table", "wheel", {"deltaY": -300}]) for _ in range(30)
            ]
            zooms = [
                panel.evaluate(TIMED, [".grid", ".legend", "keydown", {"key": k}]) for k in "+" * 8 + "-" * 8
            ]
            cells = [f"{times[0]:.2f} s", f"{statistics.median(times):.2f} s", pixels, f"{key:.0f} ms"]
            cells += [
                f"{statistics.median(each):.0f} ms, at most {max(each):.0f}" for each in (scrolls, zooms)
            ]
            print(f"| {list(shape)} | {' | '.join(map(str, cells))} |", flush=True)
            window.line("import numpy").click()
            close(window)


def graph():
    with opened(lambda folder: shutil.copy(Path(__file__).parent / "distilgpt2_step.py", folder)) as window:
        window.toggle_breakpoint("loss = model")
        window.press("F5")
        expect(window.stack.first).to_contain_text("module")
        window.command("Debug Console: Focus on Debug Console View")
        window.page.keyboard.type("run\n")
        expect(window.stack.first).to_contain_text("optimizer/")
        window.page.wait_for_timeout(3000)
        panel, seconds = opening(window, "Show Graph", "graph", ".box")
        title, boxes = panel.get_by_text(re.compile("^Run 1")).text_content(), panel.locator(".box").count()
        unfolding = []
        for name in ("h.2", "attn", "gradients", "optimizer"):
            panel.get_by_role("treeitem", name=re.compile(f"^{name}")).first.evaluate(
                "(box) => box.id = 'next'"
            )
            unfolding.append(
                panel.evaluate(TIMED.replace("KeyboardEvent", "MouseEvent"), ["#next", "main", "click", {}])
            )
        print(
            f"\n{title}: opens as {boxes} boxes in {seconds:.2f} s. Unfolding: {[*map(round, unfolding)]} ms"
        )


tensors()
graph()
