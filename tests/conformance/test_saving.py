"""A run that `save` has kept shows what it showed live."""

import re

from dap_client import Refused
from recording import opened_in_editor

TRAINING = """
    def layer(h, w):
        h = sin(h * w)  # @layer
        return h

    def loss_of(w, x):
        h = x
        for depth in range(2):
            h = layer(h, w)  # @call
        h = tanh(h)  # @tanh
        return total(h)  # @total

    Trainer(loss_of, [0.5, 1.0]).step(array([1.0, 2.0]))
"""


def seen(d):
    def hover(*where):
        try:
            return d.hover(*where)
        except Refused as refusal:
            return str(refusal)

    names = [("h", "tanh"), ("h", "tanh", "tanh("), ("h", "layer"), ("h", "layer", "sin("), ("x", "h = x")]
    nodes = [
        (each["name"], each["line"], each["column"])
        for each in d.frames
        if each.get("presentationHint") == "normal"
    ]
    return (
        nodes,
        d.scope("Outputs"),
        d.scope("Inputs"),
        [hover(*each) for each in names],
        re.sub(r"\d+\.\d+", "", d.text("lt", "repl")),
    )


def test_a_saved_run(runtime, request):
    d, script = runtime.d, runtime.script(TRAINING)
    folder = script.path.with_suffix(".recording")
    d.start(script, nodes=[f"op:{runtime.op('total')}"]).stop()
    assert d.text(f"save '{folder.name}'", "repl").endswith(f" to {folder}.")
    live = [seen(d), d.go("stepBack") and seen(d)]
    d.break_on_nodes()
    d.finish()

    recorded = opened_in_editor(folder, request, name=script.path.name)
    recorded.break_on_lines("total")
    assert recorded.go()["line"] == script.line("total")
    assert [seen(recorded), recorded.go("stepBack") and seen(recorded)] == live
    assert all(each.startswith("f32[2] [") for each in live[0][3])
