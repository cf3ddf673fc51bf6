"""Tensor summaries, as they reach the editor."""

import pytest

SUMMARIES = {
    "tf.constant(1.5)": "f32[] 1.5",
    "tf.zeros([0, 3])": "f32[0,3] empty",
    "tf.constant([1.5, float('nan')], tf.bfloat16)": "bf16[2] 1 NaN [1.5, nan]",
    "tf.cast(tf.range(8.0), tf.bfloat16)": "bf16[8] ∈[0, 7] μ=3.5 σ=2.29 █▅█▅█",
    "tf.cast(tf.range(8.0), tf.dtypes.experimental.float8_e4m3fn)": "f8_e4m3fn[8] ∈[0, 7] μ=3.5 σ=2.29 █▅█▅█",
    "tf.cast([1.0, 1e9], tf.dtypes.experimental.float8_e5m2)": "f8_e5m2[2] 1 +Inf [1, inf]",
    "tf.constant([65504.0] * 7, tf.float16)": "f16[7] all 65504",
    "tf.constant([1 + 2j])": "c128[1] [1+2j]",
    "tf.constant([3 + 4j] * 6 + [0], tf.complex64)": "c64[7] |z|∈[0, 5] μ=4.29 σ=1.75 ▃▁▁▁█",
    "tf.range(10) > 6": "bool[10] 3 true, 7 false",
    "tf.constant(['a', '中'])": r"string[2] [b'a', b'\xe4\xb8\xad']",
    "tf.constant(['a'] * 7)": "string[7] [b'a', b'a', b'a', …]",
    "tf.constant('a')": "string[] b'a'",
    "tf.constant([2**64 - 1] * 7, tf.uint64)": "u64[7] all 18446744073709551615",
    "tf.constant([-1, 2], tf.int8)": "i8[2] [-1, 2]",
    "tf.constant([1, 2], tf.qint8)": "qint8[2] [1, 2]",
    "tf.SparseTensor([[0, 1], [2, 3]], [1.0, np.inf], [4, 5])": "f32[4,5] sparse, 2 stored 1 +Inf [1.0, inf]",
    "tf.ragged.constant([[1, 2], [], [3]])": "i32[3,?] ragged, 3 values [[1, 2], [], [3]]",
    "tf.Variable([1.0, 2.0])": "f32[2] [1.0, 2.0]",
    "keras.Variable([1, 2])": "i32[2] [1, 2]",
    "keras.Input((3,))": "f32[?,3] symbolic",
    "np.arange(20.0).reshape(4, 5)": "f64[4,5] ∈[0, 19] μ=9.5 σ=5.77 █████",
    "[tf.constant(1), {'a': np.ones(2)}]": "[i32[] 1, {'a': f64[2] [1.0, 1.0]}]",
    "collections.namedtuple('Pair', 'x y')(tf.constant(1), 2)": "Pair({'x': i32[] 1, 'y': 2})",
    "collections.OrderedDict(x=tf.constant(1))": "OrderedDict({'x': i32[] 1})",
}


@pytest.mark.xdist_group("tensorflow")
def test_every_kind_of_tensor(d):
    assignments = "".join(f"v{n} = {expression}\n" for n, expression in enumerate(SUMMARIES))
    script = d.write_script(
        "import collections\nimport keras\nimport numpy as np\nimport tensorflow as tf\n"
        + assignments
        + "big = tf.reshape(tf.range(60_000.0), [20_000, 3])\n"
        + "@tf.function\n"
        + "def f(x):\n"
        + "    ragged = tf.RaggedTensor.from_row_lengths(x, [1, 2]) * 2\n"
        + "    sparse = tf.sparse.from_dense(x)\n"
        + "    return tf.negative(x)  # @node\n"
        + "f(tf.constant([0, 1, 2]))  # @python\n"
    )
    d.start(script, "python", "node")
    d.stop()
    listed = d.scope("Locals")
    assert {expression: listed[f"v{n}"] for n, expression in enumerate(SUMMARIES)} == SUMMARIES
    for n, summary in enumerate(SUMMARIES.values()):
        assert [d.text(f"v{n}", context) for context in ("hover", "watch", "repl")] == [summary] * 3

    big = d.children(d.evaluate("big"))
    assert list(big) == ["statistics", "[0:10000]", "[10000:20000]", "attributes"]
    assert d.values(big["statistics"])["max"] == "59999.0"
    assert d.values(big["attributes"])["ndim"] == "2"
    row = d.children(d.children(big["[10000:20000]"])["[10100:10200]"])["[10101]"]
    assert d.values(row)["[2]"] == "30305.0"
    assert d.text("big[0]", "clipboard") == "[0., 1., 2.]"
    assert list(d.children(d.evaluate("v16")))[1:4] == ["indices", "values", "dense_shape"]

    d.go()
    assert d.text("ragged") == "i32[2,?] ragged, 3 values [[0], [2, 4]]"
    assert d.text("sparse") == "i32[3] sparse, 2 stored [1, 2]"
    element = d.children(d.children(d.scopes()["Outputs"])["Neg:0"])["[2]"]
    assert (element["value"], d.text(f"int({element['evaluateName']})")) == ("-2", "-2")
    d.finish()


@pytest.mark.xdist_group("tensorflow 1")
def test_unusual_types_in_a_session(d):
    script = d.write_script("""
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()
        tf.reset_default_graph()
        x = tf.placeholder(tf.float32, [2])
        half = tf.cast(x, tf.bfloat16)
        tiny = tf.cast(x, tf.dtypes.experimental.float8_e4m3fn)
        text = tf.as_string(x[0], precision=1)
        waves = tf.complex(x, x)
        empty = x[:0]
        sparse = tf.sparse.from_dense(x)
        done = tf.group(half, tiny, text, waves, empty, sparse.values, sparse.dense_shape)  # @done
        tf.Session().run(done, {x: [0, 2]})
    """)
    d.start(script, "done")
    d.stop()
    assert [d.text(name) for name in ("half", "tiny", "text", "waves", "empty", "sparse")] == [
        "bf16[2] [0, 2]",
        "f8_e4m3fn[2] [0, 2]",
        "string[] b'0.0'",
        "c64[2] [0j, 2+2j]",
        "f32[0] empty",
        "f32[2] sparse, 1 stored [2.0]",
    ]
    d.finish()
