"""One fault in a random graph, beside decoys whose NaN and Inf share tensors with it and do no harm."""

import random

import pytest

from checking import finding_of, session_for

GRAPHS = 6
DIALECTS = {
    "pytorch": """
        import torch as m
        cat, array, softmax, compiled = m.cat, m.tensor, lambda a: a.softmax(-1), m.compile(backend="aot_eager")
        transpose, total = m.t, m.sum
    """,
    "jax": """
        import jax, jax.numpy as m
        cat, array, softmax, compiled = m.concat, m.array, jax.nn.softmax, jax.jit
        transpose, total = m.transpose, m.sum
    """,
    "tensorflow": """
        import tensorflow as tf, types
        m = types.SimpleNamespace(**vars(tf.math) | {"where": tf.where, "reshape": tf.reshape})
        cat, array, softmax, compiled = lambda parts: tf.concat(parts, 0), tf.constant, tf.nn.softmax, tf.function
        transpose, total = tf.transpose, tf.reduce_sum
    """,
}
# Each takes matrices of 3 by 3, keeps finite ones small, and keeps a NaN.
MIXING = [
    "m.tanh({a} @ {b})",
    "m.sin({a} + {b})",
    "transpose({a}) * m.cos({b})",
    "softmax({a} - {b})",
    "transpose(m.reshape(cat([{a}, {b}]), (3, 6)))[:3] + m.reshape(cat([{a}, {b}]), (3, 6))[:, 3:]",
]
# Each is bad in just the element where `hole` is 0.
BAD = {
    "log": "m.log(hole)",
    "sqrt": "m.sqrt(hole - 0.5)",
    "div": "({a} * 0 + 1) / hole",
    "exp": "m.exp(200 - hole * 200)",
}
HIDING = [
    "m.where(hole > 0, {bad} + {a}, {a})",
    "cat([{bad}, {a}])[3:]",
    "transpose(m.where(transpose(hole) > 0, transpose({bad} * {a}), transpose({a})))",
    "softmax(m.where(hole > 0, x, -float('inf'))) + cat([{a}, {bad}])[:3]",
]


def random_graph(rng):
    lines, names, fault = [], ["x"], rng.choice(list(BAD))

    def add(text, marker=""):
        lines.append(f"v{len(lines)} = {text}{marker}")
        return f"v{len(lines) - 1}"

    def grow(first, count, is_clean):
        for _ in range(count):
            if rng.random() < 0.5:
                decoy = add(rng.choice(list(BAD.values())).format(a="x"))
                first = add(rng.choice(HIDING).format(bad=decoy, a=first))
            first = add(rng.choice(MIXING).format(a=first, b=rng.choice(names)))
            names.extend([first] * is_clean)
        return first

    clean = grow("x", rng.randint(1, 4), is_clean=True)
    early = add(rng.choice(list(BAD.values())).format(a="x"))
    planted = add(BAD[fault].format(a=clean), "  # @fault")
    # The sine makes NaN of an Inf, which a tanh or a softmax could otherwise swallow.
    spoiled = add(f"m.sin(cat([{early}, {planted}]) * cat([x, {clean}]))[3:]")
    result = grow(spoiled, rng.randint(1, 4), is_clean=False)
    return fault, [*lines, f"return total({result})"]


@pytest.mark.parametrize("wrap", ["", "@compiled"], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "framework", [pytest.param(name, marks=pytest.mark.xdist_group(f"checks in {name}")) for name in DIALECTS]
)
def test_the_planted_node_is_blamed(shared_sessions, python, framework, wrap):
    rng = random.Random(f"{framework}{wrap}")
    for _ in range(GRAPHS):
        d = session_for(shared_sessions, python, framework, ["nonfinite"])
        (op, lines), hole = random_graph(rng), rng.randrange(9)
        x = [[rng.uniform(-1, 1) for _ in range(3)] for _ in range(3)]
        holes = [[float(3 * row + column != hole) for column in range(3)] for row in range(3)]
        function = "\n    ".join([f"{wrap}\ndef graph(x, hole):", *lines])
        script = d.write_script(DIALECTS[framework], function, f"print(graph(array({x}), array({holes})))")
        top = d.start(script).stop()
        assert top["line"] == script.line("fault"), "\n".join(script.lines)
        assert op in top["name"].partition(" (")[2].lower()
        assert f"first at [{hole // 3}, {hole % 3}]" in finding_of(d)[1]
        d.finish()
