"""What takes long does not hold the editor up, shows as under way, and can be cancelled."""

import pytest

from dap_client import Refused

pytestmark = pytest.mark.both_pythons


def cancel(d):
    task = d.event("progressStart")["body"]
    d.request("cancel", progressId=task["progressId"])
    assert d.event("progressEnd")["body"]["progressId"] == task["progressId"]
    return task["title"]


def test_summaries_follow_the_list_and_slow_ones_can_be_cancelled(debug, write):
    script = write("""
        import numpy as np

        def f():
            ones = np.ones(1 << 22, np.int64)
            many = [np.broadcast_to(ones * n, (4, ones.size)) for n in range(6)]
            print(many[5].max())  # @here

        f()
    """)
    d = debug(script, "here", capabilities={"supportsInvalidatedEvent": True})
    d.stop()
    many = d.evaluate("many")
    assert d.values(many)["5"] == "i64[4,4194304] …"
    assert d.event("invalidated")["body"] == {"areas": ["variables"]}
    assert [d.values(many)[str(n)] for n in range(6)] == [f"i64[4,4194304] all {n}" for n in range(6)]
    d.text("many[0].base.fill(7)", "repl")
    assert d.values(many)["0"] == "i64[4,4194304] all 7"

    frame = d.frames[0]["id"]
    asked = d.send(
        "evaluate", expression="np.broadcast_to(ones[:2], (1 << 32, 2))", context="hover", frameId=frame
    )
    assert cancel(d) == "Summarising i64[4294967296,2]"
    assert d.result(asked)["result"].endswith("not summarised: cancelled")
    asked = d.send(
        "evaluate", expression="eval [0 for _ in iter(int, 1) if _]", context="repl", frameId=frame
    )
    cancel(d)
    with pytest.raises(Refused, match="Interrupted"):
        d.result(asked)
    assert d.finish().endswith("5\n")
