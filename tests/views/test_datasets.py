import re

import pytest

from conftest import ROOT
from dap_client import Refused


def session_of(name):
    @pytest.fixture
    def session(shared_sessions, python):
        return shared_sessions(name, python)

    return session


torch_session, tf_session = session_of("pytorch"), session_of("tensorflow")
pytorch, tensorflow = pytest.mark.xdist_group("pytorch"), pytest.mark.xdist_group("tensorflow")


def numbers(printed):
    """Of each line that shows a small tensor's values."""
    return [list(map(int, found.split(", "))) for found in re.findall(r"\] \[([-\d, ]+)\]$", printed, re.M)]


def refusal(d, command):
    with pytest.raises(Refused) as refused:
        d.text(command, "repl")
    return str(refused.value)


def cancelled(d, command):
    asked = d.send("evaluate", expression=command, context="repl", frameId=d.frames[0]["id"])
    task = d.event("progressStart")["body"]
    assert task["cancellable"]
    d.request("cancel", progressId=task["progressId"])
    with pytest.raises(Refused, match="Interrupted"):
        d.result(asked)
    return d.event("progressEnd")["body"]["progressId"] == task["progressId"]


@pytorch
def test_a_preview_leaves_a_loader_and_every_stream_as_they_are(torch_session):
    script = torch_session.write_script("""
        import itertools, random, tempfile, time
        import numpy as np, torch
        from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        rng = np.random.default_rng(0)
        file = tempfile.TemporaryFile(buffering=0)
        file.write(bytes(range(200))), file.seek(0)

        class Noisy(Dataset):
            def __init__(self):
                self.rows = torch.arange(12) * 1000
            def __len__(self):
                return 12
            def __getitem__(self, n):
                self.rows[n] += random.randrange(9) + np.random.randint(9) + int(rng.integers(9)) + file.read(1)[0]
                return self.rows[n] + torch.randint(9, ())

        class Endless(IterableDataset):
            def __iter__(self):
                return ({"n": n, "text": "<b>文", "other": range(n)} for n in itertools.count())

        class Slow(Dataset):
            def __getitem__(self, n):
                return time.sleep(600) if n else 1 / n

        loader = DataLoader(Noisy(), 3, shuffle=True)
        rows = Subset(TensorDataset(torch.arange(20)), range(10))
        workers = DataLoader(rows, 2, True, num_workers=2, generator=torch.Generator().manual_seed(1))
        generator = (n for n in range(3))
        for epoch in range(2):
            batches = iter(loader)  # @epoch
            for _ in range(4):
                print(next(batches).tolist())  # @batch
        workers.multiprocessing_context = "fork"
        print([each.tolist() for each, in workers], random.random(), np.random.rand(), torch.rand(1), next(generator))
    """)
    d = torch_session.start(script, "epoch", {"line": "batch", "hitCondition": "2"})
    d.stop()
    first = numbers(d.text("pd loader -n 4", "repl"))
    by_workers = numbers(d.text("pd workers -n 9", "repl"))
    assert "It ends after 10 elements" in d.text("pd rows -n 11", "repl")
    assert (
        d.text("pd Endless() -n 1", "repl") == "[0]['n']  0\n[0]['text']  '<b>文'\n[0]['other']  range(0, 0)"
    )
    assert "ZeroDivisionError" in d.text("pd Slow()", "repl")
    assert cancelled(d, "pd Subset(Slow(), [1])")
    assert "without side effects" in refusal(d, "pd generator")
    assert "neither" in refusal(d, "pd rng") and "At most" in refusal(d, "pd rows -n 5000")

    shown = d.evaluate("workers")
    assert (
        shown["result"]
        == "TensorDataset(i64[20]) → Subset(10) → DataLoader(batch_size=2, shuffled, 2 workers)"
    )
    rows = d.children(shown)
    assert list(rows)[:2] == ["1 TensorDataset(i64[20])", "2 Subset(10)"]
    assert d.values(rows["elements"])["[0]"] == f"[i64[2] {by_workers[0]}]"
    assert d.values(d.children(rows["2 Subset(10)"])["elements"])["[3]"] == "(i64[] 3,)"
    d.go()
    assert numbers(d.text("pd batches -n 2", "repl")) == first[1:3]
    d.go()
    second = numbers(d.text("pd loader -n 4", "repl"))
    d.finish()
    assert d.printed == d.run_plain(script)
    assert (
        d.printed.startswith("".join(f"{each}\n" for each in first + second) + str(by_workers))
        and first != second
    )


@tensorflow
def test_a_preview_leaves_an_eager_pipeline_as_it_is(tf_session):
    script = tf_session.write_script("""
        import os, tempfile
        import tensorflow as tf

        tf.random.set_seed(0)
        keys = tf.range(12, dtype=tf.int64)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys * 100), -1)
        def look_up(n):
            return table.lookup(n)
        dataset = tf.data.Dataset.range(12).cache().shuffle(12, seed=1).map(look_up).batch(3).prefetch(2)
        noisy = tf.data.Dataset.range(12).shuffle(12).batch(3).map(lambda x: x + tf.random.uniform([3], 0, 99, tf.int64, seed=2)).repeat()
        cache = os.path.join(tempfile.mkdtemp(), "cache")
        cached = tf.data.Dataset.range(4).batch(2).cache(cache)
        generated = tf.data.Dataset.from_generator(lambda: [print("read") or 1], tf.int32)
        state, counter = tf.random.Generator.from_seed(0), tf.Variable(0)
        mixed = tf.data.Dataset.from_tensors({"r": tf.ragged.constant([[1], [2, 3]]), "s": tf.sparse.eye(2), "t": "文"})
        for epoch in range(2):
            for batch in dataset:  # @epoch
                print(batch.numpy().tolist())
        batches = iter(noisy)
        plain = iter(dataset.repeat())
        for _ in range(6):
            print(next(plain).numpy().tolist(), next(batches).numpy().tolist())  # @batch
        print(os.listdir(os.path.dirname(cache)), tf.random.uniform([]).numpy(), state.normal([]).numpy())
    """)
    d = tf_session.start(
        script, {"line": "epoch", "hitCondition": "1"}, {"line": "batch", "hitCondition": "3"}
    )
    d.stop()
    first = d.text("pd dataset", "repl")
    assert sorted(n for batch in numbers(first) for n in batch) == list(range(0, 1200, 100))
    assert "It ends after 4 elements" in first and "shuffled" in first
    assert len(numbers(d.text("pd noisy -n 9", "repl"))) == 9
    assert numbers(d.text("pd cached", "repl")) == [[0, 1], [2, 3]]
    mixed = d.text("pd mixed", "repl")
    assert "['r']  i32[2,?] ragged, 3 values [[1], [2, 3]]" in mixed and "['s']  f32[2,2] sparse" in mixed
    assert "side effects: it reads from a Python generator" in refusal(d, "pd generated")
    assert "side effects" in refusal(d, "pd cached.map(lambda x: state.normal([]))")
    assert "writes a variable" in refusal(d, "pd cached.map(lambda x: counter.assign_add(1))")
    assert cancelled(d, "pd cached.repeat().filter(lambda x: False)")
    rows = d.children(d.evaluate("dataset"))
    stages = ["1 range()", "2 cache()", "3 shuffle(12)", "4 map(look_up)", "5 batch(3)", "6 prefetch(2)"]
    assert list(rows) == [*stages, "elements", "attributes"] and rows["5 batch(3)"]["value"] == "i64[?]"
    assert d.values(rows["elements"])["[0]"] == f"i64[3] {numbers(first)[0]}"
    d.go()
    coming = numbers(d.text("pd plain -n 4", "repl"))
    assert "random ops" in d.text("pd batches", "repl")
    d.finish()
    assert d.printed == d.run_plain(script)
    assert [line.partition("] ")[0] + "]" for line in d.printed.split("\n")[10:14]] == list(map(str, coming))


@tensorflow
def test_the_text_sample_and_a_shuffle_in_a_graph(tf_session):
    sample = (ROOT / "samples" / "text_pipeline.py").read_text().replace("tf.disable_v2_behavior()", "")
    script = tf_session.write_script(
        "import tensorflow\ngraph = tensorflow.Graph().as_default()\ngraph.__enter__()",
        sample,
        """
        shuffled = tf.data.Dataset.range(12).shuffle(12, seed=3).batch(3).repeat()
        one_shot = tf.data.make_one_shot_iterator(shuffled)
        taken = one_shot.get_next()
        with tf.Session() as session:
            for _ in range(9):
                print(session.run(taken).tolist())  # @taken
        print(len(tf.get_default_graph().as_graph_def().node))
        graph.__exit__(None, None, None)
        """,
    )
    d = tf_session.start(
        script,
        "tables_initializer",
        {"line": "batch = session", "hitCondition": "2"},
        {"line": "taken", "hitCondition": "4"},
    )
    d.stop()
    assert "needs a value for files" in refusal(d, "pd dataset")
    d.go()
    assert d.text("dataset") == "TextLineDataset → map(encode) → padded_batch(2) → prefetch(2) i64[?,?]"
    assert (
        "[0,0] 1  2  3  4\n"
        in re.sub(" {3,}|(?<=,) ", "", d.text("pd dataset -n 1", "repl")).replace("]  ", "] ") + "\n"
    )
    assert "[1]  i64[1,4] [[7, 6, 9, 8]]\nIt ends after 2" in d.text("pd iterator", "repl")
    d.go()
    assert len(numbers(d.text("pd shuffled -n 6", "repl"))) == 6
    coming = numbers(d.text("pd one_shot -n 6", "repl"))
    d.finish()
    assert d.printed == d.run_plain(script)
    assert d.printed.split("\n")[6:12] == list(map(str, coming))
