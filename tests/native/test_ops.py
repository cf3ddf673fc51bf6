"""The samples' custom ops, and the frameworks' own kernels."""

import re
import shutil
import textwrap

import pytest
from playwright.sync_api import expect

from dap_client import Script
from editor import Editor
from gpus import needs_gpu
from natives import at, gdbs, place, shown, source

POOLED = "[[14.0, 18.0, 22.0], [38.0, 42.0, 46.0]]"
AT_LAST = {"line": "out[row", "condition": "row == 1 && column == 2"}


def extended(built, name, text):
    """The sample, and then more."""
    path = built / name.replace("pool_", "more_")
    path.write_text((built / name).read_text() + textwrap.dedent(text), encoding="utf-8")
    return Script(path)


def assert_in_loop(d):
    names = d.scope("Locals")
    assert (names["row"], names["column"], names["image"][:23]) == ("1", "2", "f32[4,6] ∈[0, 46] μ=23 ")
    assert d.text("out,5") == "f32[5] [14.0, 18.0, 22.0, 38.0, 42.0]"


@pytest.mark.xdist_group("the PyTorch op")
def test_pytorch(debug, built):
    kernel = source(built, "pool_pytorch.cc")
    script = extended(
        built,
        "pool_pytorch.py",
        """
        import threading

        def work():
            x = torch.ones(2, 2).sin()  # @python
            for _ in range(2):
                y = torch.ops.samples.pool(x).cos()  # @pool
            print("worked")  # @worked

        worker = threading.Thread(target=work)
        worker.start(), worker.join()
        whole = torch.arange(128).reshape(2, 2, 2, 2, 2, 4)
        for each in (whole, whole[0, 1, 1, 0].T[1:3], whole[0, 0, 0, 0, 0].bfloat16(), whole[1, 1, 1, 1, 1, 1] > 0):
            try:
                torch.ops.samples.pool(each)
            except RuntimeError:
                pass
        last = torch.ones(3).exp()  # @last
        print(last.relu().sum().item())  # @sum
    """,
    )
    d = debug(script, native={kernel: [AT_LAST]})
    d.stop()
    assert shown(d) == [
        place(kernel, "out[row", "pool"),
        place(script, "samples.pool", "features/pool (pool)"),
        place(script, "samples.pool", "features"),
        place(script, "print(features", "<module>"),
    ]
    assert_in_loop(d)
    assert d.text("pooled") == "f32[2,3] [[14.0, 18.0, 22.0], [38.0, 42.0, 0.0]]"
    assert d.go("stepIn")["name"] == "window_max"
    d.go("stepOut")
    assert (d.go("stepOut")["name"], d.text("out")) == ("features/pool (pool) f32[2,3]", f"f32[2,3] {POOLED}")
    assert d.enter("The native kernel")["name"] == "pool"
    assert (d.text("pooled"), d.text("image")[:8]) == ("not set yet", "f32[4,6]")
    at(d, kernel, "TORCH_CHECK")
    assert d.go("stepOut")["name"] == "features/pool (pool) f32[2,3]"

    d.break_on_lines("python")
    assert d.go()["name"] == "work"
    assert d.go()["name"] == "pool"
    d.break_on_nodes("op:cos")
    order = [(d.go()["name"], shown(d)[1][0])[: 1 + (d.node == "pool")] for _ in range(2)]
    d.break_on_lines("worked")
    order += [(d.go()["name"],) for _ in range(2)]
    assert order == [
        ("work/cos (cos) f32[1,1]",),
        ("pool", "work/pool_1 (pool)"),
        ("work/cos_1 (cos) f32[1,1]",),
        ("work",),
    ]

    images = [(d.go(), d.text("image"))[1] for _ in range(4)]
    assert images[0].startswith("i64[2,2,2,2,2,4] ∈[0, 127] μ=63.5")
    assert images[1:] == ["i64[2,2] [[49, 53], [50, 54]]", "bf16[4] [0.0, 1.0, 2.0, 3.0]", "bool[] True"]

    at(d, kernel)
    d.break_on_lines("last")
    d.go()
    # The check sums each op's output, which is not to stop or count.
    d.break_on_nodes("native:at::native::structured_sum_out::impl")
    top = d.go()
    assert (shown(d)[1], top["source"]["name"]) == (place(script, "sum", "sum (sum)"), "libtorch_cpu.so")
    assert (
        "There is no source"
        in d.request("source", sourceReference=top["source"]["sourceReference"])["content"]
    )
    d.break_on_nodes()
    d.go("next")
    assert d.node == "sum" and d.go("stepBack")["name"].startswith("relu")
    assert d.enter("The native kernel of relu")["name"].startswith("at::native::relu(")
    assert d.finish().endswith(f"{POOLED}\nworked\n8.154845237731934\n")


@pytest.mark.xdist_group("the PyTorch op")
def test_f5_in_a_cpp_file(tmp_path, built):
    editor = Editor(tmp_path / "editor")
    editor.install_with_tensordbg()
    with editor.open(built / "pool_pytorch.py") as window:
        window.open("pool_pytorch.cc")
        window.toggle_breakpoint("= window_max")
        window.press("F5")
        expect(window.stack).to_have_text(
            [
                re.compile(each)
                for each in ("^poolpool_pytorch.cc", r"^features/pool \(pool\)", "^features", "^<module>")
            ]
        )
        expect(window.page.locator(".debug-call-stack")).to_contain_text("More Stack Frames")
        expect(window.variables).to_contain_text("f32[4,6] ∈[0, 46]")
        expect(window.hover("rows = image", indent=16)).to_contain_text("2")
        window.choose(window.variables.locator(".monaco-list-row", has_text="image"), "View Tensor")
        expect(window.panel("tensor").locator("tr").nth(2).locator("td").nth(1)).to_have_text("14.0")
        window.command("Remove All Breakpoints")
        window.command("Debug: Step Out")
        expect(window.stack.first).to_contain_text("features/pool (pool) f32[2,3]")
        window.command("Debug: Continue")
        expect(window.terminal).to_contain_text(POOLED)


def test_tensorflow(debug, built):
    kernel = source(built, "pool_tensorflow.cc")
    script = extended(
        built,
        "pool_tensorflow.py",
        """
        image = tf.reshape(tf.range(24.0), (4, 6)) * 2
        ops.sample_pool(image)  # @eager
        with tf.Graph().as_default():
            fed = tf.compat.v1.placeholder(tf.float32)
            pooled = ops.sample_pool(fed + 0.0, name="pooled")  # @built
            print(tf.compat.v1.Session().run(-pooled, {fed: image.numpy()}).min())  # @run
        for shape in ([70_000], [1, 1, 1, 1, 1, 1, 2, 3]):
            try:
                ops.sample_pool(tf.ones(shape))
            except tf.errors.InvalidArgumentError:
                pass
        tf.nn.relu(image)  # @relu
    """,
    )
    d = debug(script, native={kernel: [AT_LAST]})
    d.stop()
    assert shown(d) == [
        place(kernel, "out[row", "PoolKernel::Compute"),
        place(script, "ops.sample_pool", "SamplePool (SamplePool)"),
        place(script, "print(features", "<module>"),
    ]
    assert_in_loop(d)
    assert d.text("pooled").startswith("f32[2,3] ")
    assert (d.go("stepOut")["name"], d.text("out", "clipboard").count("46.")) == (
        "SamplePool (SamplePool) f32[2,3]",
        1,
    )
    d.go()
    assert shown(d)[1:] == [
        place(script, "eager", "SamplePool (SamplePool)"),
        place(script, "eager", "<module>"),
    ]
    d.go()
    assert [each for each in shown(d)[1:] if each[1]] == [
        place(script, "built", "pooled (SamplePool)"),
        place(script, "run", "<module>"),
    ]
    assert_in_loop(d)
    assert d.go("stepOut")["name"] == "pooled (SamplePool) f32[2,3]"

    at(d, kernel, "OP_REQUIRES(")
    assert [(d.go(), d.text("image")[:21])[1] for _ in range(2)] == [
        "f32[70000] all 1",
        "f32[1,1,1,1,1,1,2,3] ",
    ]
    at(d, kernel)
    d.break_on_lines("relu")
    d.go()
    assert "Relu" in d.enter("The native kernel")["name"] and "::Compute" in d.frames[0]["name"]
    assert d.finish().endswith(f"{POOLED}\n-46.0\n")


@pytest.fixture
def cuda_session(debug, built):
    assert shutil.which("cuda-gdb") and shutil.which("nvcc"), "scripts/test installs them."
    kernel, script = source(built, "pool_cuda.cu"), source(built, "pool_cuda.py")
    return lambda marker: (debug(script, native={kernel: [marker]}), kernel, script)


def test_the_host_code_of_a_cuda_file_under_cuda_gdb(cuda_session):
    d, kernel, script = cuda_session("cudaMalloc(&in")
    d.stop()
    assert shown(d)[:2] == [place(kernel, "cudaMalloc(&in", "pool"), place(script, "error = run", "pool")]
    assert [each.name() for each in gdbs(d)] == ["cuda-gdb"] and "cuda-gdb" in d.text(
        "-exec show version", "repl"
    )
    assert (d.text("columns"), d.text("image,height,width")[:16]) == ("3", "f32[4,6] ∈[0, 46")
    assert d.go("next")["line"] == kernel.line("cudaMalloc(&out")
    assert d.go("stepOut")["line"] == script.line("error = run")
    assert POOLED in d.finish() or "CUDA: " in d.stdout


@needs_gpu
def test_inside_a_cuda_kernel(cuda_session):
    d, kernel, script = cuda_session("out[row")
    assert (d.stop()["name"], d.frames[0]["line"]) == ("pool_kernel", kernel.line("out[row"))
    assert place(script, "error = run", "pool") in shown(d)
    assert d.scope("CUDA") == {"block": "(0,0,0)", "thread": "(0,0,0)"}
    d.request(
        "setVariable", variablesReference=d.scopes()["CUDA"]["variablesReference"], name="thread", value="2"
    )
    d.stop()
    assert (d.text("column"), d.text("corner,2")) == ("2", "f32[2] [8.0, 10.0]")
    at(d, kernel)
    assert POOLED in d.finish()
