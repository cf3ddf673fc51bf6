"""The graph of a run, live and from a recording of it."""

import sys

from recording import opened_in_editor
from test_saving import TRAINING


def ask(d, action="draw", hidden=(), **arguments):
    return d.request(
        "graphView", action=action, hidden=hidden, arguments=arguments, frameId=d.frames[0]["id"]
    )


def walk(boxes):
    for box in boxes:
        yield box
        yield from walk(box.get("children", ()))


def unfolded(d, hidden=()):
    opened = []
    while True:
        graph = ask(d, hidden=hidden, opened=opened)
        if not (folded := [box["id"] for box in walk(graph["boxes"]) if box.get("children") == []]):
            return graph, [box for box in walk(graph["boxes"]) if "name" in box]
        opened += folded


def test_the_graph_has_the_nodes_their_marks_and_their_shapes(runtime, request):
    script = runtime.script(TRAINING)
    d = runtime.d.start(script, runtime.result("total"))
    d.stop()
    d.break_on_nodes(f"op:{runtime.op('sin')}")
    _, nodes = unfolded(d)
    assert [box["name"] for box in nodes if "current" in box["marks"]] == [d.node]
    marked = sorted(box["op"] for box in nodes if "breakpoint" in box["marks"])
    assert marked == sorted([runtime.op("sin"), runtime.op("sin"), runtime.op("total")])
    d.break_on_nodes()
    d.text("run", "repl")
    d.stop()

    graph, nodes = unfolded(d)
    forward, forward_nodes = unfolded(d, ["backward", "update"])
    assert any(box["name"].startswith("gradient") for box in nodes) and len(forward_nodes) < len(nodes)
    assert not any(box["name"].startswith("gradient") for box in forward_nodes)
    [tanh], [total] = (
        [box for box in forward_nodes if box["op"] == runtime.op(op)] for op in ("tanh", "total")
    )
    assert [a["label"] for a in forward["arrows"] if (a["from"], a["to"]) == (tanh["id"], total["id"])] == [
        "f32[2]"
    ]
    assert (tanh["site"]["line"], tanh["site"]["column"]) == (
        script.line("tanh"),
        script.column("tanh", "tanh("),
    )
    assert d.text(tanh["outputs"][0]["expression"]).startswith("f32[2] [0.233")
    assert {"id": tanh["id"], "name": tanh["name"]} in ask(d, "search", text="TANH")["found"]
    assert tanh["id"] in [box["id"] for box in walk(ask(d, opened=[], reveal=tanh["id"])["boxes"])]

    if not runtime.is_compiled and runtime.python == sys.executable:
        d.text(f"save '{(folder := script.path.with_suffix('.graph'))}'", "repl")
        recorded = opened_in_editor(folder, request, name=script.path.name)
        recorded.text("run", "repl")
        recorded.stop()
        assert unfolded(recorded)[0]["arrows"] == graph["arrows"]
    d.finish()
