"""Dumps that real tfdbg and real Debugger V2 write here, and print files in MindSpore's layout."""

import contextlib
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensordbg as package
from dap_client import Script
from prompts import Opened, column
from recording import tensordbg
from tensordbg.store.recording_folder import BadRecording

DUMPING = """
import os
import tensorflow as tf
from tensorflow.python import debug as tf_debug

def grow(x):
    def body(n, h):
        return n + 1, tf.multiply(h, 2.0, name="twice")  # @twice
    left, right = tf.split(x, 2, name="halves")
    return tf.while_loop(lambda n, h: n < 3, body, [0, tf.add(left, right, name="both")])[1]

for mode in ("FULL_TENSOR", "CURT_HEALTH"):
    x, function = tf.constant([1.0, 2.0, 3.0, 4.0]), tf.function(grow, autograph=False)
    tf.debugging.experimental.enable_dump_debug_info(mode, mode, circular_buffer_size=-1)
    for _ in range(2):
        x = tf.negative(x)  # @eager
        function(x)
    tf.debugging.experimental.disable_dump_debug_info()

v1 = tf.compat.v1
v1.disable_control_flow_v2()
config = v1.ConfigProto()
config.graph_options.rewrite_options.disable_meta_optimizer = True
with tf.Graph().as_default(), v1.Session(config=config) as sess:
    x, w = v1.placeholder(tf.float32, [4], name="x"), v1.get_variable("w", initializer=1.0)
    sess.run(w.initializer)
    fetches = [grow(x * w), tf.as_string(x[0], precision=1, name="words")]
    watch = tf_debug.WatchOptions(["DebugIdentity", "DebugNumericSummary"])
    watch.tolerate_debug_op_creation_failures = True
    dumping = tf_debug.DumpingDebugWrapperSession(sess, os.path.abspath("tfdbg"), lambda *_: watch)
    for first in (1, 5):
        dumping.run(fetches, {x: [first, 2, 3, 4]})
"""
in_one_process = pytest.mark.xdist_group("foreign dumps")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps") / "我的 模型"
    folder.mkdir()
    (folder / "dump.py").write_text(DUMPING)
    subprocess.run([sys.executable, "dump.py"], cwd=folder, check=True)
    script = Script(folder / "dump.py")
    script.path.unlink()
    return folder, script


@in_one_process
def test_tfdbg(dumps, bare_python):
    folder, _ = dumps
    first, second = package.load(folder / "tfdbg").runs
    assert_array_equal(first.all("while/twice"), [[8, 12], [16, 24], [32, 48]])
    assert_array_equal([second["halves:0"], second["halves:1"]], [[5, 2], [3, 4]])
    assert second["words"].item() == b"5.0"
    assert [(n.op, n.inputs) for n in first.nodes if n.name == "both"] == [
        ("AddV2", ("halves:0", "halves:1"))
    ]
    one, other = sorted(folder.glob("tfdbg/run_*"))
    ask = Opened(other)
    ask("run")
    assert ask("pt while/twice -n 1").startswith("while/twice:0 (-n 1 of 0 to 2)  f32[2] [32.0, 24.0]")
    assert ask("li both") == "Inputs of both\n|- halves:0\n|- halves:1"
    ask.close()
    assert "1.0 against 5.0 at [0]" in tensordbg("diff", one, other, cwd=folder).stdout
    command = [bare_python, "-m", "tensordbg", "open", other, "--python"]
    options = {"input": "", "capture_output": True, "text": True, "check": False}
    assert "needs a Python with TensorFlow" in subprocess.run([*command, bare_python], **options).stderr
    assert "Paused at " in subprocess.run([*command, sys.executable], **options).stdout


@in_one_process
def test_debugger_v2(dumps, new_debugger):
    folder, script = dumps
    runs = package.load(folder / "FULL_TENSOR").runs
    assert [each.title for each in runs] == ["eager code", "grow"] * 2
    assert_array_equal(runs[0]["Neg"], [-1, -2, -3, -4])
    assert_array_equal(runs[3].all("while/twice"), [[8, 12], [16, 24], [32, 48]])
    assert_array_equal(runs[1]["halves:1"], [-3, -4])
    assert list(package.load(folder / "CURT_HEALTH")) == []

    d = new_debugger().launch(
        script, nodes=[{"name": "*twice", "hitCondition": "5"}], recording="FULL_TENSOR"
    )
    assert (d.stop()["line"], d.text("out")) == (script.line("eager"), "f32[4] [-1.0, -2.0, -3.0, -4.0]")
    assert (d.go()["line"], d.text("out"), d.text("run")) == (
        script.line("twice"),
        "f32[2] [16.0, 24.0]",
        "4",
    )
    assert Script(d.frames[0]["source"]["path"]).lines[: len(script.lines) - 1] == script.lines[:-1]


@in_one_process
def test_dumps_that_are_cut_off_or_lead_outside(dumps, tmp_path):
    v1, v2 = (shutil.copytree(dumps[0] / name, tmp_path / name) for name in ("tfdbg", "FULL_TENSOR"))
    for path in [*v1.glob("*/*/both_0_DebugIdentity_*"), *v2.glob("*.graph_execution_traces")]:
        path.write_bytes(path.read_bytes()[:-5])
    with pytest.warns(UserWarning, match="is cut off"):
        assert ("both" in package.load(v1), package.load(v1)["halves:1"].tolist()) == (False, [3, 4])
    with pytest.warns(UserWarning, match="is cut off at byte"):
        assert package.load(v2)["both"].tolist() == [4, 6]
    (v2 / "tfdbg_events.0.execution").symlink_to(v1)
    with pytest.raises(BadRecording, match="leads out of it"):
        package.load(v2)


def field(number, data):
    size, head = len(data), bytes([number << 3 | 2])
    while size > 0x7F:
        head, size = head + bytes([size & 0x7F | 0x80]), size >> 7
    return head + bytes([size]) + data


def printed(*values):
    """One `Print` message. A tensor is its type, its dimensions and its bytes."""

    def value(each):
        if isinstance(each, str):
            return field(1, each.encode())
        kind, dims, content = each
        return field(2, b"".join(bytes([8, n]) for n in dims) + field(2, kind.encode()) + field(3, content))

    return b"".join(field(1, value(each)) for each in values)


PRINTED = printed(("Bool", [1], b"\1")) + b"".join(
    printed(
        "损失:", ("Float32", [0], np.float32(n).tobytes()), "weights", ("Uint8", [2, 100], bytes(range(200)))
    )
    + printed(("BFloat16", [], b"\xc0\x3f"), ("Int64", [0], b""), "the end")
    for n in (0.5, 0.25)
)


def test_a_print_file(folder, bare_python):
    (folder / "print.pb").write_bytes(PRINTED)
    found = list(package.load(folder / "print.pb"))
    assert [label for label, _ in found] == ["print", *["损失:", "weights", "weights", "weights"] * 2]
    assert [each.shape for _, each in found[:5]] == [(1,), (), (2, 100), (), (0,)]
    assert_allclose([found[1][1], found[2][1][1, 99], found[3][1], found[5][1]], [0.5, 199, 1.5, 0.25])
    ask = Opened(folder / "print.pb", bare_python)
    assert column(ask("run"), "tensor")[:3] == ["print", "损失:", "weights"]
    assert "f32[] 0.5" in ask("pt 损失: -n 0")
    ask.close()


def test_print_files_that_are_cut_off_or_claim_too_much(folder):
    path, counts = folder / "print.pb", []
    for size in range(1, len(PRINTED)):
        path.write_bytes(PRINTED[:size])
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(BadRecording):
            counts.append(len(list(package.load(path))))
    assert counts == sorted(counts) and set(counts) == set(range(1, 10))
    path.write_bytes(PRINTED[:-3])
    with pytest.warns(UserWarning, match="claims 9 bytes, and 6 are left"):
        package.load(path)
    for data, message in [
        (b"\n\xff\xff\xff\xff\xff\x7f", "claims 4,398,046,511,103 bytes, and 0 are left"),
        (
            printed(("Float32", [127] * 6, b"")),
            "a tensor's shape claims 16,783,491,658,756 bytes, and it has 0",
        ),
        (printed(("Object", [], b"")), "unknown type 'object'"),
    ]:
        path.write_bytes(data)
        with pytest.raises(BadRecording, match=message):
            package.load(path)
