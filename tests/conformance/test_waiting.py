"""A breakpoint that cannot stop yet lets runs go by untouched, and still stops just where it should."""

import numpy as np
import pytest

TRAINING = """
    def layer(h):
        return sin(h)  # @layer

    inner = compiled(layer)

    def loss_of(w, x):
        h = x + 0 * w
        for depth in range(3):
            h = inner(h * 1.0)  # @call
        return total(h)  # @total

    trainer = Trainer(loss_of, [0.5])
    for step in range(12):
        depth = step
        trainer.step(array([step / 10]))
"""


def sines(step, count):
    return np.sin(sines(step, count - 1)) if count else step / 10


@pytest.mark.parametrize(
    ("hits", "stops"), [("29", [(9, 2)]), ("%17", [(5, 2), (11, 1)]), (">34", [(11, 2), (11, 3)])]
)
def test_a_far_hit_count(runtime, hits, stops):
    d = runtime.d.start(
        runtime.script(TRAINING), nodes=[{"name": f"op:{runtime.op('sin')}", "hitCondition": hits}]
    )
    seen = []
    for _ in d.stops():
        if not d.node.startswith("gradient"):
            seen.append((int(d.text("step")), d.array("out").item()))
            assert any(frame["name"].startswith("← ") for frame in d.frames), "The run has its history"
    assert seen == [(step, pytest.approx(sines(step, count))) for step, count in stops]


def test_conditions_on_the_run_and_on_the_loop(runtime):
    d = runtime.d.start(runtime.script(TRAINING), runtime.result("total", "step == 2"))
    d.stop()
    later = int(d.text("$run")) + 4
    d.break_on_lines({"line": "total", "condition": f"$run == {later} and out > 0"})
    d.go()
    assert d.array("out").item() == pytest.approx(sines(6, 3)) and d.frames[1]["name"].startswith("← ")
    # The loop has a `depth` too, which is past 1 by now.
    d.break_on_lines(runtime.result("call", "depth == 1 and step == 9"))
    d.go()
    assert d.array("$out[0]").item() == pytest.approx(sines(9, 2))
    d.finish()
