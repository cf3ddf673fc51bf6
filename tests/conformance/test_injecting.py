"""Replacing a node's output from the editor, and commands among Python in the Debug Console."""

import contextlib

import pytest

from dap_client import Refused


def outputs(d):
    scope = d.scopes()["Outputs"]
    return {"variablesReference": scope["variablesReference"], "name": next(iter(d.children(scope)))}


def test_set_value_reaches_the_result_in_a_loop_and_only_in_that_run(runtime):
    script = runtime.script(
        f"""
        def body(h):
            return h * 2  # @double

        @compiled
        def f(h):
            announce()
            return {runtime.dialect.three_times} + 1

        for _ in range(2):
            print(np.asarray(f(array([1.0, 2.0]))).tolist())
        getattr(globals().get("jax"), "effects_barrier", int)()
    """.replace("announce()", "announce()" if runtime.dialect.name != "pytorch" else "pass")
    )
    d = runtime.d
    d.start(script, runtime.result("double") | {"hitCondition": "2"}).stop()
    earlier = d.text("inputs[0]")
    with pytest.raises(Refused, match=r"is f32\[2\], and the new value is f64\[\]"):
        d.request("setVariable", value="0.5", **outputs(d))
    assert d.request("setVariable", value="[10, 20]", **outputs(d))["value"].startswith(
        "f32[2] [10.0, 20.0] ("
    )
    d.request("setExpression", expression="$out", value="$out * 10", frameId=d.frames[0]["id"])
    assert (d.text("inputs[0]"), d.text("$out").count("injected")) == (earlier, 1)
    with pytest.raises(Refused, match="Only an output of the node that has just run"):
        d.request("setExpression", expression="inputs[0]", value="$out", frameId=d.frames[0]["id"])
    d.finish()
    assert [line for line in d.printed.split("\n") if "[" in line] == ["[201.0, 401.0]", "[9.0, 17.0]"]
    assert d.printed.count("effect") == (0 if runtime.dialect.name == "pytorch" else 2)


def test_injecting_never_changes_another_tensor(runtime):
    """In eager code a view shares its memory with what it is a view of."""
    script = runtime.script("""
        def by_method(x, shape):
            return x.reshape(shape)

        reshape = getattr(globals().get("tf"), "reshape", by_method)

        @compiled
        def f(x):
            h = x + 1
            column = reshape(h, (2, 1))  # @column
            return total(h), total(column)

        print(*map(float, f(array([1.0, 2.0]))))
    """)
    d = runtime.d
    d.start(script, runtime.result("column")).stop()
    try:
        d.text("inject $out [[0.0], [0.0]]", "repl")
        expected = "5.0 0.0\n"
    except Refused as refusal:
        assert "shares its memory with " in str(refusal)
        assert runtime.dialect.name in ("pytorch", "mindspore") or not runtime.is_compiled
        expected = "5.0 5.0\n"
    d.finish()
    assert d.printed == expected


def test_python_stays_python_and_commands_complete(runtime):
    script = runtime.script("""
        @compiled
        def f(x, step):
            return sin(x) * step  # @f

        f(array([1.0, 2.0]), 7)
    """)
    d = runtime.d
    d.start(script, runtime.result("f")).stop()

    def console(text):
        return d.text(text, "repl")

    def completions(text):
        found = d.request("completions", text=text, column=len(text) + 1, frameId=d.frames[0]["id"])[
            "targets"
        ]
        return [
            text[: each.get("start", 0)] + each["label"] for each in found if each.get("type") == "keyword"
        ]

    assert " in run " in console("lt")
    assert (console("lt = 3"), console("lt"), console("lt -1"), console("step")[-1]) == ("", "3", "2", "7")
    assert (console("run > 0"), console("eval ('1 + 1')"), console("next(iter([4]))")) == ("True", "2", "4")
    assert " in run " in console(":lt")
    assert console("where").startswith("> #0 ")
    assert d.text("where", "repl", frame=1).split("\n")[1].startswith("> #1 ")
    with pytest.raises(Refused, match=r"^lo: the following arguments are required: NODE"):
        console("lo")
    with pytest.raises(Refused, match="NameError"):
        d.text("ri", "watch")

    assert completions("list_t") == ["list_tensors"]
    assert completions(":run --ti") == [":run --times", ":run --till_filter_pass"]
    assert completions("lt -s op") == ["lt -s op_type"]
    assert f"pt {d.node}:0" in completions(f"pt {d.node[:-1]}")
    assert f"eval 1 + `{d.node}:0" in completions("eval 1 + `")
    console("del lt")
    d.finish()


def test_scalars_small_integers_and_views_of_a_variable(runtime):
    script = runtime.script("""
        v = variable([1.0, 2.0])

        @compiled
        def f(x):
            loss = total(x)  # @loss
            small = cast(x, "uint8")  # @small
            row = v[...][None]  # @row
            return loss, small, total(row)

        print(*[np.asarray(each).tolist() for each in f(array([1.0, 2.0]))][:2], np.asarray(v[...]).tolist())
    """)
    d = runtime.d
    d.start(script, *map(runtime.result, ["loss", "small", "row"])).stop()
    assert d.text("inject $out 9", "repl").endswith("f32[] 9.0 (injected)")
    assert d.text("pt $out", "repl") == "$out  f32[] 9.0 (injected)"
    d.go()
    with pytest.raises(Refused, match="300 does not fit in uint8"):
        d.text("inject $out [5, 300]", "repl")
    d.text("inject $out [5, 6]", "repl")
    assert d.text(f"eval `{d.node}`.astype(float).tolist()", "repl") == "[5.0, 6.0]"
    d.go()
    with contextlib.suppress(Refused):
        d.text("inject $out [[0, 0]]", "repl")
    d.finish()
    assert d.printed == "9.0 [5, 6] [1.0, 2.0]\n"
