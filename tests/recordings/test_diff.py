import os
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pexpect
import pytest

from dialects import DIALECTS
from recording import record, tensordbg
from tensordbg.tensors.difference import Tolerance, difference

TRAINING = """
def loss_of(w, x, key):
    h = noisy(sin(x * w), key)
    h = exp(h + x[1])  # @exp
    return total(tanh(h))

seed()
for compiler in (lambda function: function, compiled):
    trainer = Trainer(loss_of, [0.5, 1.0, 1.5], compiler)
    for step in range(3):
        trainer.step(array([0.5, 0.25, 2.0]), step)
"""


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_seeded_runs_are_the_same_and_a_planted_change_is_found(write, folder, dialect):
    text = dialect.header(True) + textwrap.dedent(TRAINING)
    script = write(text)
    for _ in range(2):
        record(script, "记录", "--record-runs", "all", "--python", dialect.python)
    same = tensordbg("diff", "记录", "记录-2", cwd=folder)
    words = same.stdout.split()
    assert (same.returncode, words[:2], int(words[2]) > 100) == (0, ["Same:", "compared"], True), same
    assert "Only" not in same.stdout

    # One more node, which shifts the repeat numbers of those after it.
    record(
        write(text.replace("h = exp(h + x[1])", "h = exp(h * 1.01 + x[1])")),
        "changed",
        "--record-runs",
        "all",
        "--python",
        dialect.python,
    )
    changed = tensordbg("diff", "记录", "changed", cwd=folder)
    lines = changed.stdout.split("\n")
    assert (changed.returncode, " in run 1. " in lines[0]) == (1, True), changed
    [theirs] = [n for n, line in enumerate(lines) if line.startswith("  changed: ")]
    assert f"({dialect.ops['mul']})  训练 script.py:{script.line('exp')}" in lines[theirs]
    assert lines[theirs + 1].endswith("| h = exp(h * 1.01 + x[1])  # @exp")


def test_folding_a_batch_norm(sample, folder):
    script = sample("fold_batch_norm.py")
    for how in ("plain", "right", "wrong"):
        record(script, how, "--record-runs", "all", arguments=[how])
    right, wrong = (tensordbg("diff", "plain", how, cwd=folder) for how in ("right", "wrong"))
    assert (right.returncode, right.stdout.split(":")[0]) == (0, "Same"), right
    assert "Only plain has " in right.stdout and "  fold/sqrt (sqrt)  fold_batch_norm.py:" in right.stdout
    assert wrong.returncode == 1 and " differs in 128 of 128 elements by up to " in wrong.stdout
    assert (
        f"  wrong: conv/convolution (convolution)  fold_batch_norm.py:{script.line('self.conv(')}\n"
        in wrong.stdout
    )
    assert tensordbg("diff", "plain", "right", "--rtol", "0", cwd=folder).returncode == 1
    nothing = tensordbg("diff", "plain", "wrong", "--ignore", "*", cwd=folder)
    assert (nothing.returncode, nothing.stdout.split("\n")[0]) == (3, "No tensor to compare.")
    missing = tensordbg("diff", "plain", "wrong", "--runs", "1", "9", cwd=folder)
    assert (missing.returncode, missing.stderr) == (2, "Run 9 was not kept. wrong has: 1.\n")


def test_a_changed_constant_and_changed_data(write, folder):
    script = write("""
        import sys, numpy as np, torch
        x = torch.from_dlpack(np.array([[1.0, np.nan], [3.0, float(sys.argv[1])]]))
        y = x.abs()
        z = y * float(sys.argv[2])  # @scale
    """)
    for name, arguments in {"a": ["4", "2"], "b": ["4", "2.5"], "c": ["5", "2"]}.items():
        record(script, name, "--record-runs", "1", arguments=arguments)
    assert tensordbg("diff", "a", "b", cwd=folder).stdout.split("\n")[:2] == [
        "Different: first at mul in run 1. Compared 2 tensors in 1 run up to there.",
        "  mul:0 differs in 3 of 4 elements by up to 2: 8.0 against 10.0 at [1, 1]",
    ]
    assert "\n  Its input self differs already" in tensordbg("diff", "a", "c", cwd=folder).stdout


VARIANTS = """
    import sys, torch
    from torch import nn
    torch.manual_seed(0)
    how, x = sys.argv[1], torch.randn(8, 1, 6, 6)
    added = [nn.Sigmoid()] * (how == "added")
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(64, 3), *added)
    x.requires_grad = how == "input"
    net[2].weight.requires_grad = how != "frozen"
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    net(x).square().mean().backward()
    optimizer.step()
    with torch.no_grad():
        out = net(x)
    out = out * 2 if how == "input" else out
"""


def test_graphs_that_differ_in_their_gradients_or_at_their_end(write, folder):
    script = write(VARIANTS)
    for how in ("plain", "input", "frozen", "added"):
        record(script, how, "--record-runs", "all", arguments=[how])
    same, frozen, added = (
        tensordbg("diff", "plain", how, cwd=folder).stdout for how in ("input", "frozen", "added")
    )
    assert (
        same.startswith("Same: ") and "What only one has was not compared" in same and "\n  mul (mul)" in same
    )
    assert frozen.startswith("Different: first at 2/t in run 2.")
    assert added.startswith("Different: first at 3/sigmoid in run 1.") and "\n  2/addmm (" not in added


def test_a_function_that_returns_the_wrong_value(write, folder):
    script = write("import sys, jax\njax.jit(lambda w: [w, w - 1][int(sys.argv[1])])(1.0)")
    for name in "01":
        record(script, name, "--record-runs", "all", arguments=[name])
    assert "1.0 against 0.0" in tensordbg("diff", "0", "1", cwd=folder).stdout


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.00001], None),
        ([np.nan, 1.0], [1.0, np.nan], (2, np.inf, (0,))),
        ([np.inf], [-np.inf], (1, np.inf, (0,))),
        ([np.inf], [1e308], (1, np.inf, (0,))),
        ([1e-9, 2e-9], [1e-9, 3e-9], (1, 1e-9, (1,))),
        ([1.0, 2.0, 3.0, 4.0, 1e-9], [1.0, 2.0, 3.0, 4.0, 1e-7], None),
        ([-1e9, -1e9, 1.0], [-1e9, -1e9, 1.5], (1, 0.5, (2,))),
        ([10**6, 2**60], [10**6 + 1, 2**60], (1, 1, (0,))),
        ([2**60], [2**60 + 1], (1, 0, (0,))),
        ([1j], [1.5j], (1, 0.5, (0,))),
        ([True], [False], (1, 1, (0,))),
        (np.array([b"a", b"b"], object), np.array([b"a", b"c"], object), (1, np.inf, (1,))),
        (np.zeros((3, 70_000)), np.eye(3, 70_000, 69_999), (1, 1, (0, 69_999))),
    ],
)
def test_differences(a, b, expected):
    found = difference(np.asarray(a), np.asarray(b), Tolerance())
    assert found == (expected and (expected[0], pytest.approx(expected[1]), expected[2]))


def test_a_terminal_sees_the_progress():
    fixture = str(Path(__file__).parent / "version_1")
    shown = pexpect.run(
        f"{sys.executable} -m tensordbg diff . .", cwd=fixture, env=os.environ | {"TERM": "xterm"}
    )
    assert re.search(rb"Comparing runs.*\d%.*Same: compared", shown, re.DOTALL)
