import itertools
import json
import re

import pytest
from numpy.testing import assert_allclose

import trainings
from prompts import Opened
from tensordbg.engine.health.figures import Spread
from tensordbg.engine.health.history import MOST_POINTS, Series
from trainings import STEPS


def read(d, parameter=""):
    return d.request("healthView", action="read", parameter=parameter)


@pytest.mark.parametrize("framework", ["PYTORCH", "JAX", "TENSORFLOW"])
def test_figures_are_those_of_numpy_and_training_is_unchanged(debug, write, framework):
    script = write(trainings.DATA + getattr(trainings, framework) + trainings.LOOP)
    losses, figures = zip(*trainings.expected(), strict=True)
    d, last_run, ways = debug(script, "train", "end"), 0, []
    top = d.stop()
    while top["line"] != script.line("end"):
        ways.append(way := d.text("name"))
        d.go()
        assert max([row["numbers"][0] for row in read(d)["rows"]], default=0) == last_run, (
            "Measured while closed"
        )
        top = d.go()
        report = read(d)
        rows = [row for row in report["rows"] if row["numbers"][0] > last_run]
        assert [re.sub(".*(first|second).*", r"\1", row["name"]) for row in rows] == ["first", "second"], way
        for position, row in enumerate(rows):
            plots = read(d, row["name"])["plots"][row["name"]]
            assert sum(run > last_run for run in plots[0]["runs"]) == STEPS, (way, plots[0])
            for column, plot in enumerate(plots):
                wanted = [step[position][column] for step in figures]
                assert_allclose(plot["values"][-STEPS:], wanted, rtol=1e-4, err_msg=f"{way} {plot['title']}")
            assert (row["numbers"][-2:], row["flags"]) == ([0, 0], [])
        [curve] = [each for each in report["curves"] if each["runs"][-1] >= rows[0]["numbers"][0]]
        by_run = dict(zip(curve["runs"], curve["values"], strict=True))
        assert_allclose([by_run[run] for run in plots[0]["runs"][-STEPS:]], losses, rtol=1e-4, err_msg=way)
        assert report["notes"] == [], way
        last_run = rows[0]["numbers"][0]
        d.request("healthView", action="close")
    lines = d.finish().split("\n")
    for way in ways:
        plain, measured = (line for line in lines if line.startswith(f"{way[1:-1]} "))
        assert plain == measured
    assert lines.count("once") == (2 * STEPS if framework == "JAX" else 0)


TROUBLED = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.healthy, self.forgotten, self.faint, self.wild, self.unused = (nn.Linear(2, 1, False) for _ in range(5))

        def forward(self, x, step):
            level = x * step
            total = self.healthy(x) + self.forgotten(x)  # @total
            return total + 1e-9 * self.faint(x) + self.wild(x) * 10.0 ** max(step - 2, 0)

    model = Net()
    trained = [p for name, p in model.named_parameters() if "forgotten" not in name]
    optimizer = torch.optim.Adam(trained, 0.01)
    for step in range(8):
        model.zero_grad()
        model(torch.ones(3, 2), step).mean().backward()
        if step == 7:
            model.healthy.weight.grad[0, 0] = float("nan")
        optimizer.step()  # @step
    print("done")  # @end
"""
FLAGS = {
    "model.healthy.weight": [],
    "model.faint.weight": ["vanishing gradient"],
    "model.wild.weight": ["exploding gradient"],
    "model.unused.weight": ["zero gradient", "never changes"],
    "model.forgotten.weight": ["never changes"],
}


def test_flags_and_pins_live_and_in_the_recording(debug, write, folder):
    script = write(TROUBLED)
    d = debug(script, "total", filters=["uncaught"], record="night", recordRuns="1-3")
    d.stop()
    assert "after the next training step" in d.text("health", "repl")
    assert d.text("health -p level", "repl").startswith("Pinned level.")
    assert d.request("healthView", action="pin", expression="step * 2", frameId=d.frames[-1]["id"]) == {
        "name": "step * 2"
    }
    assert (
        "NameError"
        in d.request("healthView", action="pin", expression="nope", frameId=d.frames[0]["id"])["problem"]
    )
    d.break_on_lines({"line": "step", "condition": "step == 7"})
    d.break_on_nodes({"name": "Net/mul", "hitCondition": "2"})
    d.go()
    assert d.text("health -p $out", "repl").startswith("Pinned Net/mul:0.")
    d.go()
    report = read(d)
    assert {row["name"]: row["flags"] for row in report["rows"]} == FLAGS
    curves = {
        each["title"]: dict(zip(each["runs"], each["values"], strict=True)) for each in report["curves"]
    }
    assert curves["level"] == {run: run - 1 for run in range(2, 9)}
    assert curves["Net/mul:0"] == {run: run - 1 for run in range(3, 9)}
    assert curves["step * 2"] == {run: 2 * (run - 1) for run in range(1, 8)}
    printed = d.text("health -f", "repl")
    assert "model.healthy" not in printed and re.search(
        r"model.wild.weight +7 .* 1.414e\+04 .* exploding", printed
    )
    assert re.search(r"step \* 2  ▁▂▃▅▆▇█  12 in run 7, from 0 in run 1", printed.replace("▄", "▅")), printed
    d.text("health -u level", "repl")
    assert "level" not in [each["title"] for each in read(d)["curves"]]
    d.finish()
    [final] = d.events("finalHealth")
    assert final["plots"].keys() == FLAGS.keys() and final["rows"][0]["cells"][-2:] == ["1", "1"]

    journal = (folder / "night" / "journal.jsonl").read_text()
    assert all(json.loads(line, parse_constant=pytest.fail) for line in journal.splitlines())
    prompt = Opened(folder / "night")
    lines = prompt("health -p `Net/mul:0`").split("\n")
    for row in final["rows"]:
        assert [row["name"], *row["cells"], *", ".join(row["flags"]).split()] in [
            line.split() for line in lines
        ]
    assert any(line.startswith("Net/mul:0") and "7 in run 8, from 0 in run 1" in line for line in lines), (
        lines
    )
    prompt.close()


def test_history_is_bounded_and_keeps_its_ends_and_the_first_nan():
    series, kept = Series(), 0
    for run in range(1, 100_001):
        kept += series.add(run, Spread(run, run, run, run >= 77_777))
        assert len(series.points) <= MOST_POINTS + 1 and series.points[-1][0] == run
    runs = [run for run, _ in series.points]
    assert len(runs) > MOST_POINTS / 3 and runs[0] == 1 and 77_777 in runs
    assert max(b - a for a, b in itertools.pairwise(runs)) < 1000
    assert kept < 3000
