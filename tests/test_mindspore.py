"""What is particular to MindSpore. The conformance suite has the rest."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensordbg as package
from checking import check, finding_of
from dap_client import MINDSPORE_PYTHON
from recording import record

pytestmark = pytest.mark.xdist_group("mindspore")
PYTHON = str(MINDSPORE_PYTHON)
MODES = pytest.mark.parametrize("mode", ["PYNATIVE_MODE", "GRAPH_MODE"])
HEADER = """
import mindspore as ms
import numpy as np
from mindspore import nn, ops
ms.set_context(mode=ms.{})
ms.set_seed(0)
np.random.seed(0)
"""
NET = """
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3, has_bias=True, weight_init=ms.Tensor(np.random.randn(2, 1, 3, 3), ms.float32), bias_init="zeros")
        self.norm, self.pool = nn.BatchNorm2d(2), nn.MaxPool2d(2, 2)
        self.head = nn.SequentialCell(nn.Flatten(), nn.Dense(8, 3, ms.Tensor(np.random.randn(3, 8), ms.float32), "zeros"))

    def construct(self, x):
        h = self.conv(x)  # @conv
        h = {}  # @planted
        return self.head(self.pool(ops.relu(self.norm(h))))

net, criterion = Net().set_train(), nn.CrossEntropyLoss()
images, labels = np.random.rand(5, 4, 1, 4, 4).astype("float32") + 0.1, np.random.randint(3, size=(5, 4), dtype="int32")
images[3] *= {}
optimizer = nn.Adam(net.trainable_params(), 0.01)

def objective(x, y):
    return criterion(net(x), y)
"""
WAYS = {
    "Model.train": """
        rows = ms.dataset.NumpySlicesDataset((images, labels), ["x", "y"], shuffle=False)
        ms.train.Model(net, criterion, optimizer).train(1, rows)
    """,
    "value_and_grad": """
        differentiate = ms.value_and_grad(objective, None, optimizer.parameters)
        for x, y in zip(images, labels):
            optimizer(differentiate(ms.Tensor(x), ms.Tensor(y))[1])
    """,
    "jit within grad": """
        differentiate = ms.grad(ms.jit(objective), None, optimizer.parameters)
        for x, y in zip(images, labels):
            optimizer(differentiate(ms.Tensor(x), ms.Tensor(y)))
    """,
}
CASES = [(mode, way) for mode in ("PYNATIVE_MODE", "GRAPH_MODE") for way in WAYS][:5]
WEIGHTS = "print([each.asnumpy().tolist() for each in net.get_parameters()])"


@pytest.fixture
def d(shared_sessions):
    session = shared_sessions("mindspore", PYTHON)
    yield session
    if session.is_idle:
        session.start(session.write_script(HEADER.format("PYNATIVE_MODE"))).finish()


def test_the_sample(d, sample, folder, write):
    script = sample("three_convolutions.py")
    plain = write(
        f"""{script.path.read_text()}
first = net.conv1(image)
np.savez({str(folder / "plain")!r}, first.asnumpy(), net.conv2(first).asnumpy(), result.asnumpy())
""",
        "plain.py",
    )
    d.run_plain(plain)
    expected = list(np.load(folder / "plain.npz").values())
    d.start(script, nodes=["conv1/*"]).stop()
    assert (d.frames[0]["name"], d.frames[0]["line"]) == (
        "conv1/Conv2D (Conv2D) f32[1,6,28,28]",
        script.line("first ="),
    )
    assert list(d.scope("Inputs")) == ["input 0", "conv1.weight"]
    assert_array_equal(d.array("out"), expected[0])
    assert d.finish().count("(1, 4, 22, 22)") == 1

    record(script, "layers", "--python", PYTHON, "--record-nodes", "conv*/*")
    recording = package.load(folder / "layers")
    for number, array in enumerate(expected, 1):
        assert_array_equal(recording[f"conv{number}/Conv2D"], array)


@pytest.mark.parametrize(("mode", "way"), CASES)
@pytest.mark.parametrize(
    ("planted", "scale", "op", "pass_"),
    [("h * ops.log(x + 1)", -9, "Log", "forward"), ("ops.sqrt(h * h * x)", 0, "SqrtBackward", "backward")],
    ids=["forward", "backward"],
)
def test_a_nan_is_blamed_on_its_line(d, mode, way, planted, scale, op, pass_):
    script = d.write_script(HEADER.format(mode), NET.format(planted, scale), WAYS[way], WEIGHTS)
    d.start(script).stop()
    node = d.scope("Node")
    assert (d.frames[0]["line"], node["op"], node["pass"]) == (script.line("planted"), op, pass_), finding_of(
        d
    )
    assert "NaN" in d.text("out") or "Inf" in d.text("out")
    d.finish()
    assert d.printed == d.run_plain(script)


@pytest.mark.parametrize(("mode", "way"), CASES)
def test_healthy_training_is_unchanged_and_measured(d, mode, way):
    planted = "ops.where(h > 0, ops.log(ops.stop_gradient(h)), h)"
    script = d.write_script(
        HEADER.format(mode),
        NET.format(planted, 1),
        "start = net.conv.weight.asnumpy().copy()",
        WAYS[way],
        WEIGHTS,
    )
    d.request("healthView", action="read")
    d.start(script).finish()
    report = d.request("healthView", action="read", parameter="conv.weight")
    d.request("healthView", action="close")
    assert d.printed == d.run_plain(script)
    names = {row["name"].rpartition(": ")[2] for row in report["rows"]}
    assert names >= {"conv.weight", "norm.gamma", "head.1.bias"} and not any(
        "moment" in each for each in names
    )


def test_kernels_that_no_hook_sees_are_one_node(d):
    script = d.write_script(HEADER.format("GRAPH_MODE"), NET.format("h", 1), WAYS["Model.train"])
    d.start(script, nodes=["gradients/conv/*Backward", "head.1/MatMul"]).stop()
    assert d.node == "head.1/MatMul"
    assert (d.go()["name"], d.frames[0]["line"]) == (
        "gradients/conv/BiasAdd/BiasAddBackward (BiasAddBackward) f32[2]",
        script.line("conv"),
    )
    assert_allclose(d.array("out"), d.array("inputs[0]").sum((0, 2, 3)), atol=1e-6)
    assert d.go()["name"] == "gradients/conv/Conv2D/Conv2DBackward (Conv2DBackward) f32[2,1,3,3]"
    d.clear_and_finish()


@pytest.mark.parametrize(
    "use",
    [
        "bad.T @ fine",
        "bad.permute(1, 0)[0] + 1",
        "bad[:, 1].sum()",
        "(fine.__setitem__(0, bad[0]), fine)[1] * 2",
    ],
)
def test_blame_goes_through_views_and_writes(d, use):
    script = d.write_script(
        HEADER.format("PYNATIVE_MODE"),
        f"""
        fine = ops.ones((2, 2))
        unrelated = ops.sqrt(-fine[0])
        bad = ops.log(ms.Tensor([[-1.0, -2.0], [3.0, 4.0]]))  # @bad
        print({use})
        """,
    )
    assert (d.start(script).stop()["line"], d.scope("Node")["op"]) == (script.line("bad"), "Log")
    d.finish()


@pytest.mark.parametrize(
    "use",
    [
        "ms.jit(update)(x)",
        "w.set_data(root(x - 1))",
        "print(ms.vjp(root, x)[1](x)[0].asnumpy())",
    ],
)
def test_other_ways_to_do_harm(d, use):
    script = d.write_script(
        HEADER.format("PYNATIVE_MODE"),
        f"""
        w, x = ms.Parameter(ops.ones(2), name="w"), ms.Tensor([0.0, 4.0])

        def root(x):
            return ops.sqrt(x)  # @root

        def update(x):
            ops.assign(w, w - root(x - 1))
            return x

        {use}
        """,
    )
    assert d.start(script).stop()["line"] == script.line("root")
    d.finish()


def test_what_runs_only_compiled_and_a_step_that_is_skipped(d):
    script = d.write_script(
        HEADER.format("PYNATIVE_MODE"),
        """
        def wave(x):
            return ops.sin(x)

        x = ms.Tensor([0.0, 4.0])
        print(ms.vmap(wave)(x), ms.jit(wave, capture_mode="trace")(x))
        scaler = ms.amp.DynamicLossScaler(2.0**20, 2, 10)

        def scaled(x):
            return scaler.scale(x.astype(ms.float16).astype(ms.float32).sum())

        print(bool(ms.amp.all_finite(scaler.unscale((ms.grad(scaled)(x),)))))
        """,
    )
    d.start(script, nodes=[{"name": "*", "condition": "False"}]).finish()
    assert (d.printed.count("-0.7568025]"), d.printed.split()[-1]) == (2, "False")
    assert "Cannot stop inside vmap" in d.output and 'jit(capture_mode="trace") has no nodes' in d.output


def test_bad_data_and_a_mask(d):
    script = d.write_script(
        HEADER.format("PYNATIVE_MODE"),
        """
        @ms.jit
        def attend(x):
            return ops.softmax(x.masked_fill(x < 0, float("-inf"))), x.masked_fill(x < 0, float("-inf"))

        for _ in range(3):
            print(attend(ms.Tensor([1.0, -1.0])), attend.__wrapped__(ms.Tensor([1.0, -1.0])))
        batch = ms.Tensor([[1.0, 2.0], [np.nan, 3.0]])
        print(ops.sin(batch).sum())  # @data
        """,
    )
    assert d.start(script).stop()["line"] == script.line("data")
    assert re.search("batch.*row 1", finding_of(d)[1])
    d.finish()


def test_optional_checks_find_or_say_that_they_cannot(write):
    script = write(
        HEADER.format("PYNATIVE_MODE") + "ms.Tensor([1.0, 2.0]) - ms.Tensor([[1.0], [2.0]])  # @wide"
    )
    outcome = check(PYTHON, script, "--check", "broadcast", "--check", "index")
    assert [(each["check"], each["line"]) for each in outcome.findings] == [
        ("broadcast", script.line("wide"))
    ]
    assert "The check index does not look at MindSpore's ops" in outcome.stdout + outcome.stderr


@MODES
def test_print_prints_and_is_recorded(write, folder, mode):
    script = write(
        HEADER.format(mode)
        + """
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.show = ops.Print()

    def construct(self, x):
        self.show("输入", x, "doubled", x * 2)
        return x + 1

net = Net()
for n in range(2):
    net(ms.Tensor([n, 7.0]))
"""
    )
    assert record(script, "printed", "--python", PYTHON).stdout.count("doubled") == 2
    found = [(label, each.tolist()) for label, each in package.load(folder / "printed")]
    assert found == [("输入", [0, 7]), ("doubled", [0, 14]), ("输入", [1, 7]), ("doubled", [2, 14])]


def test_a_pipeline_is_previewed_without_effect(d):
    script = d.write_script(
        HEADER.format("PYNATIVE_MODE"),
        """
        seen = []
        def rows():
            for n in range(6):
                seen.append(n)
                yield np.float32(n)

        dataset = ms.dataset.GeneratorDataset(rows, ["x"]).map(lambda x: x * 10, "x").batch(2)
        print([each[0].tolist() for each in dataset.create_tuple_iterator(num_epochs=1)], seen)  # @read
        """,
    )
    d.start(script, {"line": "read", "hitCondition": "1"}).stop()
    shown = d.text("pd dataset", "repl")
    assert (
        d.text("dataset").endswith("→ Batch(batch_size=2)")
        and "[2] [20.0, 30.0]" in shown
        and d.text("seen") == "[]"
    )
    d.clear_and_finish()
    assert d.printed == d.run_plain(script)
