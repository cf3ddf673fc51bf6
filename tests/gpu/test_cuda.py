"""PyTorch on a GPU: mixed precision, fused kernels, streams and CUDA graphs."""

import re

import cuda_programs
import pytest
from cuda_programs import CAPTURED, PRELUDE

import pytorch_faults
from checking import assert_stopped_as_marked, check, finding_of, marks_of, session_for
from gpus import needs_gpu, skip_without_gpu

pytestmark = [needs_gpu, pytest.mark.xdist_group("cuda")]
NEVER = {"name": "*", "condition": "out is None"}


@pytest.fixture(autouse=True)
def gpu(python):
    skip_without_gpu(python, "pytorch")


@pytest.fixture
def d(shared_sessions, python):
    return session_for(shared_sessions, python, "cuda", ["nonfinite"])


def each_of(table):
    return pytest.mark.parametrize("text", table.values(), ids=table)


def assert_found(d, script, is_error=False):
    d.start(script, on_thread=is_error).stop()
    assert_stopped_as_marked(d, script)
    assert marks_of(script)["says"] in finding_of(d)[1]
    d.finish()
    assert is_error or d.printed == d.run_plain(script)


@each_of(pytorch_faults.FAULTS)
def test_a_fault_of_the_cpu_suite(shared_sessions, python, text):
    name = re.search(r"# expect: (\S+)", text)[1]
    d = session_for(shared_sessions, python, "cuda by default", ["nonfinite", name])
    prelude = pytorch_faults.PRELUDE.replace("torch.manual", 'torch.set_default_device("cuda")\ntorch.manual')
    text = re.sub(r"(torch.from_numpy\(.*\))", r"\1.cuda()", text.replace('"cpu"', '"cuda"'))
    assert_found(d, d.write_script(prelude, text), name == "overwrite")


@each_of(cuda_programs.FAULTS | cuda_programs.COMPILED_FAULTS)
def test_a_fault_of_gpu_code(d, text):
    assert_found(d, d.write_script(PRELUDE, text))


@each_of(cuda_programs.HEALTHY | cuda_programs.COMPILED)
def test_training_is_unchanged(d, text):
    script = d.write_script(PRELUDE, text)
    assert "tensordbg:" not in d.start(script).finish()
    assert d.printed == d.run_plain(script) != ""


# Inductor's dropout draws other numbers.
@each_of(cuda_programs.HEALTHY)
def test_node_by_node_differs_by_rounding_at_most(d, text):
    def numbers(printed):
        return [float(each) for each in re.findall(r"-?(?:\d[\d.e+-]*|nan|inf)", printed)]

    script = d.write_script(PRELUDE, text)
    d.start(script, nodes=[NEVER]).finish()
    assert numbers(d.printed) == pytest.approx(numbers(d.run_plain(script)), rel=1e-3, abs=1e-4, nan_ok=True)


def test_unattended(python, write):
    healthy = cuda_programs.HEALTHY["a scaler, fused"], cuda_programs.FAULTS["an overflow under autocast"]
    script = write(PRELUDE + "".join(f"if True:{each}\n" for each in healthy))
    outcome = check(python, script)
    assert (outcome.code, [each["line"] for each in outcome.findings]) == (1, [script.line("# expect:")])


@pytest.mark.parametrize("forward", ["model", "torch.compile(model)"])
def test_a_captured_graph_is_unchanged_and_said_to_be_unwatched(python, write, run_plain, forward):
    script = write(f"{PRELUDE}if True:{CAPTURED % forward}")
    outcome = check(python, script)
    assert outcome.stdout.startswith(run_plain(script)), outcome
    assert outcome.code == 3 and "CUDA graph" in outcome.stderr, outcome


def test_stops_do_not_break_a_capture(debug, write, run_plain):
    script = write(f"{PRELUDE}if True:{CAPTURED % 'model'}")
    d = debug(script, {"line": "loss", "condition": "out.ndim == 0"}, "captured")
    shown = []
    while d.go()["line"] != script.line("captured") if d.stopped else d.stop():
        shown.append(d.text("out"))
    assert len(shown) == 3 and all(re.fullmatch(r"f32\[\] [\d.]+ cuda:0", each) for each in shown)
    assert "not computed yet" in d.text("loss") and "not computed yet" in d.scope("Locals")["loss"]
    d.clear_and_finish()
    assert d.stdout == run_plain(script)


def test_graphed_callables(d):
    script = d.write_script(
        PRELUDE,
        """
        graphed = torch.cuda.make_graphed_callables(model, (x.clone(),))
        fit(model, lambda: graphed(x).square().mean())
        """,
    )
    d.start(script).finish()
    assert d.printed == d.run_plain(script) != ""


def test_a_summary_of_each_type(d):
    types = {
        "float16": "f16",
        "bfloat16": "bf16",
        "float64": "f64",
        "int8": "i8",
        "uint16": "u16",
        "float8_e4m3fn": "f8",
    }
    script = d.write_script(
        PRELUDE, "whole = (torch.arange(9_000_000) % 9).view(3000, -1)\ndone = True  # @done"
    )
    d.start(script, "done").stop()
    for name in types:
        there, here = (d.text(f"whole.to('{device}', torch.{name}).T") for device in ("cuda", "cpu"))
        assert there == f"{here} cuda:0" and "∈[0, 8] μ=4 " in here
    d.finish()
