"""Each mistake gets a message that names its cause, and none hangs the editor or kills the script."""

import pytest
from numpy.testing import assert_allclose

from dap_client import Refused, Script


def test_launch_configurations(new_debugger, write, folder):
    script = write("print('hello')\n")
    (folder / "not_python").write_text("#!/bin/sh\necho I am a shell script\n")
    (folder / "not_python").chmod(0o755)
    mistakes = {
        "The script .*missing.py .* does not exist": {"program": "missing.py"},
        "The working directory /nowhere .* does not exist": {"cwd": "/nowhere"},
        "The interpreter /nowhere/python .* does not exist": {"python": "/nowhere/python"},
        "is not an executable file": {"python": str(script.path)},
        "not_python is not a working Python interpreter. I am a shell script": {"python": "./not_python"},
        "mutually exclusive": {"program": str(script.path), "module": "x"},
    }
    for message, configuration in mistakes.items():
        with pytest.raises(Refused, match=message):
            new_debugger().launch(script, **configuration)


def test_a_syntax_error(debug, write):
    d = debug(write("x = 1\ny = (\n"), "x = 1")
    assert "SyntaxError: '(' was never closed" in d.finish(exit_code=1)


def test_an_unsupported_framework_version(debug, write):
    write("__version__ = '1.15.5'\n", "tensorflow.py")
    d = debug(write("import tensorflow\nprint('imported')  # @after\n"), "after")
    d.stop()
    output = d.finish()
    assert "TensorFlow 1.15.5 is not supported: tensordbg needs 2.18 to 2.22" in output
    assert "imported" in output


def test_malformed_messages(new_debugger, write):
    d = new_debugger()
    malformed = {
        b"Content-Length: 5\r\n\r\n{nope": "it is not JSON",
        b"Content-Length: 2\r\n\r\n\xff\xfe": "it is not JSON",
        b"Content-Length: 2\r\n\r\n[]": '"type" is request, response or event',
        b'Content-Length: 19\r\n\r\n{"type": "request"}': 'its "seq" is missing',
        b"Content-Type: text\r\n\r\n{}": "its header has no Content-Length",
        b"Content-Length: 99999999999\r\n\r\n": "it is larger than 256 MiB",
    }
    for data, cause in malformed.items():
        d.write(data)
        report = d.wait(lambda message: "malformed" in message.get("body", {}).get("output", ""))
        assert cause in report["body"]["output"]
    d.launch(write("x = 1\nprint('alive')  # @print\n"), "print")
    d.stop()
    with pytest.raises(Refused, match="no request named 'fly'"):
        d.request("fly")
    with pytest.raises(Refused, match="The stackTrace request has no 'threadId'"):
        d.request("stackTrace")
    for command, arguments in [
        ("stackTrace", {"threadId": 999}),
        ("stepIn", {"threadId": 999}),
        ("scopes", {"frameId": 2**30 + 999}),
        ("evaluate", {"frameId": 999, "expression": "x"}),
        ("evaluate", {"frameId": d.frames[0]["id"], "expression": 5}),
        ("setBreakpoints", {"source": 5}),
        ("variables", {"variablesReference": "x"}),
    ]:
        with pytest.raises(Refused):
            d.request(command, **arguments)
    assert "alive" in d.finish()


def test_conditions_and_node_names(debug, sample):
    script = sample("line_fit.py")
    d = debug(
        script,
        {"line": "y_hat = ", "condition": "out.sum( > 1"},
        {"line": "sse = ", "condition": "outt > 1"},
        nodes=["y_hta", "op:Mull", {"name": "sub", "hitCondition": "often"}],
    )
    assert [status["verified"] for status in d.statuses] == [False, True, True, True, False]
    assert "is not a Python expression" in d.statuses[0]["message"]
    assert "The hit count 'often' is not of the form" in d.statuses[4]["message"]
    assert d.stop()["name"] == "sse (Sum) f32[]"
    assert "The condition 'outt > 1' of the breakpoint" in d.output
    assert "NameError: name 'outt' is not defined" in d.output
    changed = {body["breakpoint"]["id"]: body["breakpoint"] for body in d.events("breakpoint")}
    assert changed[d.statuses[2]["id"]]["message"].startswith(
        "No node so far is named 'y_hta'. Did you mean y_hat"
    )
    assert changed[d.statuses[3]["id"]]["message"].startswith(
        "No node so far has the op 'Mull'. Did you mean Mul"
    )
    output = d.finish()
    assert "The breakpoint y_hta never stopped" in output
    assert "k = 2.992" in output


def test_a_script_as_windows_saves_it(debug, folder):
    lines = [
        "import tensorflow as tf",
        "@tf.function",
        "def 模型(输入):",
        '\t标签 = "😀"; 结果 = tf.sin(输入) + tf.cos(输入)  # @sum',
        "\treturn 结果",
        "模型(tf.constant(0.0))",
    ]
    (folder / "模型.py").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    script = Script(folder / "模型.py")
    column = script.column("sum", "tf.cos")
    d = debug(script, {"line": "sum", "column": column}, "sum")
    located = d.request("breakpointLocations", source={"path": str(script.path)}, line=4)["breakpoints"]
    assert {"line": 4, "column": column} in located
    top = d.stop()
    assert (top["name"], top["column"], top["endColumn"]) == (
        "Cos (Cos) f32[]",
        column,
        column + len("tf.cos(输入)"),
    )
    assert d.go()["name"] == "add (AddV2) f32[]"
    assert d.hover("结果", "sum") == "f32[] 1.0"
    assert_allclose(d.array("输入"), 0)
    d.finish()
