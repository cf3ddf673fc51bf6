"""Several processes and attaching, in real VS Code."""

import json

import psutil
import pytest
from playwright.sync_api import expect

from editor import Editor
from jobs import TORCHRUN, assert_all_end, family_of
from test_attach import TRAINING
from test_ranks import ONE_FAULT

pytestmark = pytest.mark.long


@pytest.fixture
def editor(tmp_path):
    installed = Editor(tmp_path / "editor")
    installed.install_with_tensordbg()
    return installed


def test_f5_stops_in_the_rank_that_made_the_nan_and_stop_ends_them_all(editor, write, folder):
    script = write(ONE_FAULT, "train.py")
    launch = {"name": "torchrun", "type": "tensordbg", "request": "launch", "module": "torch.distributed.run"}
    (folder / ".vscode").mkdir()
    configurations = [launch | {"args": [*TORCHRUN, "train.py", "forward"]}]
    (folder / ".vscode" / "launch.json").write_text(json.dumps({"configurations": configurations}))
    with editor.open(script.path) as window:
        sessions, widget = window.page.locator(".debug-call-stack"), window.page.locator(".exception-widget")
        ranks = []
        for ending in ("Control+Shift+F5", "Shift+F5"):
            ranks or window.press("F5")
            expect(widget).to_contain_text("on rank 1, log of 0 gives -Inf")
            expect(sessions).to_contain_text("rank 0")
            window.screenshot("ranks")
            ranks = [
                each
                for each in family_of(psutil.Process())
                if each.cmdline()[-3:] == ["-u", "train.py", "forward"]
            ]
            assert len(ranks) == 2
            window.press(ending)
            assert_all_end(ranks)
            expect(widget).to_have_count(0)


def test_the_attach_command_reaches_a_finding_and_disconnect_lets_it_go_on(editor, write, tensordbg):
    script = write(TRAINING, "train.py")
    job = tensordbg("run", "--listen", "0", "--on-finding", script.path.name)
    job.expect("Waiting for an editor")
    with editor.open(script.path) as window:
        window.command("tensordbg: Attach to a Job")
        expect(window.page.locator(".exception-widget")).to_contain_text("log of 0 gives -Inf")
        window.screenshot("attached")
        window.command("Debug: Disconnect")
        job.expect("loss -inf")
