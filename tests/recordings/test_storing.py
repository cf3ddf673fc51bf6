"""Values come back exactly, whatever happens to the process or the disk."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensordbg as package
from prompts import Opened
from recording import record, tensordbg
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.recording.archive import Archive
from tensordbg.engine.values import Values
from tensordbg.graph.run import Tensor
from tensordbg.recordings.building import RunBuilder
from tensordbg.store.recording_folder import BadRecording, claim
from tensordbg.tensors.view import view_of_array

NARROW = [
    getattr(ml_dtypes, n) for n in ml_dtypes.__all__ if n.startswith(("bfloat", "float", "int", "uint"))
]
PLAIN = [bool, *["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16", ">f4"]]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
FIXTURE = Path(__file__).parent / "version_1"


def stored(folder, *values):
    builder, path = RunBuilder(1, "test"), claim(str(folder / "it"))
    for n, value in enumerate(values):
        builder.add((0, f"t{n}"), "op", [Tensor(f"t{n}:0", view_of_array(value).spec, value)])
    Archive(path, 1 << 30, Values(Frameworks(), None)).add_run(*builder.finish(), None)
    return path


@pytest.mark.parametrize("dtype", [*PLAIN, *NARROW, object], ids=lambda each: np.dtype(each).name)
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(data=st.data(), shape=SHAPES, is_transposed=st.booleans())
def test_every_dtype_comes_back_exactly(tmp_path_factory, dtype, data, shape, is_transposed):
    dtype, count = np.dtype(dtype), int(np.prod(shape))
    if dtype.hasobject:
        array = np.array([data.draw(st.binary()) + b"\0" * (n % 2) for n in range(count)], object)
    else:
        bits = data.draw(st.binary(min_size=count * dtype.itemsize, max_size=count * dtype.itemsize))
        array = np.frombuffer(bits, dtype)
    array = array.reshape(shape).T if is_transposed else array.reshape(shape)
    with np.errstate(all="ignore"):
        [(label, found)] = package.load(stored(tmp_path_factory.mktemp("dtype"), array))
        assert (label, found.shape) == ("t0:0", array.shape)
        if dtype in NARROW:
            np.testing.assert_array_equal(found, array.astype(np.float64))
        else:
            assert found.dtype == dtype
            assert found.tolist() == array.tolist() if dtype.hasobject else found.tobytes() == array.tobytes()


TYPES = {
    "torch": """
        import torch
        def make(name):
            return torch.arange(70_000 if name == "bfloat16" else 4).remainder(4).to(getattr(torch, name))
        names = "bool uint8 int64 float16 bfloat16 float8_e4m3fn float64 complex64".split()
        values = [make(name).clone() for name in names]
        (torch.eye(2) * 3).to_sparse()
    """,
    "jax": """
        import jax, jax.numpy as jnp
        names = "bool uint4 int32 float16 bfloat16 float8_e5m2 float32 complex64".split()
        jax.jit(lambda x: [x.astype(name) for name in names])(jnp.arange(4, dtype="int8"))
        jax.jit(jax.random.split)(jax.random.key(0))
    """,
    "tensorflow": """
        import tensorflow as tf
        names = "bool uint64 int16 float16 bfloat16 float32 float64 complex128".split()
        tf.function(lambda x: [tf.cast(x, name) for name in names])(tf.range(4))
        tf.function(lambda x: tf.strings.join([x, "\\0"], name="words"))(tf.constant(["a", "数"]))
    """,
}


@pytest.mark.parametrize("framework", TYPES)
def test_the_frameworks_own_types(write, folder, framework):
    record(write(TYPES[framework]), "记录", "--record-runs", "all")
    recording = package.load(folder / "记录")
    casts = [
        run[node.outputs[0]]
        for run in recording.runs
        for node in run.nodes
        if node.op in ("clone", "convert_element_type", "Cast")
        and (run.title != "eager code" or node.op == "clone")
    ]
    assert [each[:4].tolist() for each in casts[-8:]] == [[False, True, True, True]] + [[0, 1, 2, 3]] * 7
    assert [each.dtype.kind for each in casts[-5:]] == list("ffffc")
    if framework == "torch":
        assert {name: each.tolist() for name, each in recording["_to_sparse"].items()} == {
            "indices": [[0, 1], [0, 1]],
            "values": [3, 3],
        }
    if framework == "tensorflow":
        assert recording["words"].tolist() == [b"a\0", "数\0".encode()]


def test_plain_numpy_reads_it_as_the_manual_says():
    tables = json.loads((FIXTURE / "runs" / "3.json").read_text())
    with open(FIXTURE / "runs" / "3.arrays", "rb") as file:
        found = {}
        for tensor in (each for each in tables["tensors"] if "at" in each.get("value", {})):
            file.seek(tensor["value"]["at"][0])
            found[tensor["name"]] = np.load(file)
    assert found and all(np.array_equal(package.load(FIXTURE).run(1)[n], a) for n, a in found.items())


ENDLESS = """
    import sys, torch
    model = torch.nn.Identity()
    {setup}
    for step in range(1, int(sys.argv[1]) + 1):
        with torch.no_grad():
            x = torch.full((50_000 if step != 3 else 200_000,), float(step))
            x = x * 2
            model(x)
    print("trained")
    print(torch.zeros(2).log())
"""


def assert_whole(path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        runs = package.load(path).runs
        for run in runs:
            assert [(label, set(each.tolist())) for label, each in run] == [
                ("full:0", {run.number}),
                ("mul:0", {2 * run.number}),
            ]
    return [run.number for run in runs]


def test_a_kill_at_any_moment(write, folder):
    """A process that is suspended has left on disk just what a kill would leave."""
    script, moments = write(ENDLESS.format(setup="")), random.Random(0)
    options = ["--python", sys.executable, "--record", "记录", "--record-runs", "all", "--record-budget", "4"]
    command = [sys.executable, "-m", "tensordbg", "check", *options, script.path.name, "999999"]
    with subprocess.Popen(command, cwd=folder) as check:
        while not (folder / "记录" / "runs" / "5.json").exists() and check.poll() is None:
            time.sleep(0.002)
        [process] = psutil.Process(check.pid).children()
        try:
            for number in range(40):
                time.sleep(moments.uniform(0, 0.03))
                process.suspend()
                while process.status() != psutil.STATUS_STOPPED:
                    time.sleep(0.001)
                assert assert_whole(shutil.copytree(folder / "记录", folder / f"copy {number}"))
                process.resume()
            time.sleep(moments.uniform(0, 0.03))
        finally:
            process.send_signal(signal.SIGKILL)
    kept, finished = assert_whole(folder / "记录"), max(package.load(folder / "记录").health)
    assert kept == list(range(kept[0], kept[-1] + 1)) and kept[-1] >= finished and kept[0] > 1


def test_a_full_disk_loses_one_run_and_training_goes_on(write, folder):
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))"
    done = record(write(ENDLESS.format(setup=setup)), "记录", "--record-runs", "1-4", arguments=["4"], code=1)
    assert done.stderr.count("is lost: File too large. The script goes on.") == 1 and "trained" in done.stdout
    recording = package.load(folder / "记录")
    assert [each.number for each in recording.runs] == [1, 2, 4, 5] and recording.run(4)["mul"][0] == 8
    assert [each.node for each in recording.findings] == ["log"]


def test_chosen_nodes_and_a_budget_under_which_a_finding_goes_last(debug, write, folder):
    script = write(
        "print(__import__('torch').zeros(30_000).log())\n" + ENDLESS.format(setup="").replace("\n    ", "\n")
    )
    d = debug(script, record="记录", recordNodes=["op:full", "nothing"], recordBudget=1, args=["12"])
    assert len(list(d.stops())) == 2 and "No node to record matched 'nothing'." in d.output
    recording = package.load(folder / "记录")
    assert [each.number for each in recording.runs if each.holds == "chosen"] == [10, 11, 12, 13]
    assert np.isneginf(recording.run(1)["log"]).all() and recording.run(12)["full"][0] == 12
    with pytest.raises(KeyError, match="mul:0 is not kept"):
        recording.run(12)["mul"]
    assert sum(each.stat().st_size for each in folder.glob("记录/runs/*")) <= 1 << 20


def test_where_a_recording_goes(write, folder):
    script = write("print('ran')")
    (folder / "empty").mkdir()
    (folder / "empty-2").write_text("mine")
    for expected in ("empty", "empty-3"):
        assert f"Recording to {folder / expected}\n" in record(script, "empty", code=3).stderr
    for options, message in [
        (["--record", "."], "Cannot record into .: it holds something else"),
        (["--record", "empty-2"], "it holds something else"),
        (["--record", "empty-2/inner"], "Cannot record into empty-2/inner: Not a directory"),
        (["--record", "new", "--record-runs", "9-2"], "'9-2' does not name runs"),
        (["--record", "new", "--record-budget", "0"], "whole number of MiB above 0"),
        (["--record-runs", "all"], "need a folder to record into"),
    ]:
        done = tensordbg("run", *options, script.path.name, cwd=folder)
        assert (done.returncode, message in done.stderr, done.stdout) == (2, True, ""), done
    assert (folder / "empty-2").read_text() == "mine" and not (folder / "new").exists()
    assert tensordbg("open", "empty", cwd=folder).stderr == f"{folder / 'empty'} has no run.\n"


@pytest.fixture
def copy(folder):
    return shutil.copytree(FIXTURE, folder / "copy")


def replace_in(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def test_what_is_not_a_recording(copy, folder, new_debugger, write):
    (folder / "notes.txt").write_text("\nDear diary")
    replace_in(copy / "recording.json", b'"version": 1', b'"version": 2')
    for name, message in {
        "missing": "missing does not exist",
        ".": "is not a recording, a tfdbg dump, a Debugger V2 folder or a MindSpore print file",
        "notes.txt": "is not a whole MindSpore print file",
        "copy": "has format version 2, and this tensordbg reads up to 1",
    }.items():
        done = tensordbg("open", name, cwd=folder)
        assert (done.returncode, message in done.stderr) == (2, True), done
    with pytest.raises(Exception, match="has format version 2"):
        new_debugger().launch(write(""), recording="copy")


def test_files_that_are_cut_off_give_their_whole_records(copy):
    whole = list(package.load(copy).run(1))
    arrays, journal = copy / "runs" / "3.arrays", copy / "journal.jsonl"
    arrays.write_bytes(arrays.read_bytes()[:800])
    journal.write_bytes(journal.read_bytes()[:-9])
    with pytest.warns(UserWarning) as caught:
        left = list(package.load(copy).run(1))
    assert [(label, each.tolist()) for label, each in left] == [
        (label, each.tolist()) for label, each in whole if "convert" not in label
    ] and len(left) == 5
    # The garbage collector may add warnings, about what earlier tests left open.
    journal_said, arrays_said = (str(each.message) for each in caught if each.category is UserWarning)
    assert "journal.jsonl is cut off" in journal_said and "3.arrays is cut off" in arrays_said
    (copy / "runs" / "4.json").write_text('{"executions": [')
    ask = Opened(copy)
    assert "4.json is cut off or damaged" in ask.greeting and " in run 1\n" in ask.greeting
    ask.close()


def test_a_header_that_claims_too_much_or_a_pickle_is_refused(tmp_path):
    path = stored(tmp_path, np.zeros(3, np.float32), np.zeros(3, np.int64))
    replace_in(path / "runs" / "1.arrays", b"(3,), }" + b" " * 12, b"(3000000000000,), }")
    replace_in(path / "runs" / "1.arrays", b"'<i8'", b"'|O' ")
    with pytest.raises(BadRecording, match="claims 12,000,000,000,000 bytes, and only 12 are there"):
        package.load(path)["t0"]
    with pytest.raises(BadRecording, match="of a kind that is never written"):
        package.load(path)["t1"]


def test_nothing_outside_is_read_and_nothing_inside_is_run(copy, folder, new_debugger, write):
    for name in ("numpy.py", "json.py", "sitecustomize.py"):
        (copy / name).write_text(f"open({str(folder / 'ran')!r}, 'w')")
    command = [Path(sys.executable).with_name("tensordbg"), "open", "."]
    assert (
        b"nonfinite at"
        in subprocess.run(command, cwd=copy, input=b"", capture_output=True, check=True).stdout
    )
    new_debugger().launch(write(""), recording=".", cwd=str(copy)).stop()
    assert not (folder / "ran").exists()

    (folder / "outside").write_bytes((copy / "runs" / "3.arrays").read_bytes())
    (copy / "runs" / "3.arrays").unlink()
    (copy / "runs" / "3.arrays").symlink_to(folder / "outside")
    replace_in(copy / "runs" / "4.json", b'"sources/', b'"../sources/')
    for number in (1, 3):
        with pytest.raises(BadRecording, match="leads out of it"):
            list(package.load(copy).run(number))


def test_damage_anywhere_is_named(copy):
    damage, files = random.Random(0), [copy / "journal.jsonl", *sorted(copy.glob("runs/*"))]
    refused = 0
    for _ in range(300):
        data = (path := damage.choice(files)).read_bytes()
        at = damage.randrange(len(data) or 1)
        path.write_bytes(data[:at] + damage.choice([b"", b"9", b"-", b"null", b"[", b'"']) + data[at + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                recording = package.load(copy)
                assert all(isinstance(each, np.ndarray) for _, each in recording)
        except BadRecording:
            refused += 1
        path.write_bytes(data)
    assert 50 < refused < 300
