"""What is particular to PyTorch. The conformance suite has the rest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dap_client import Refused

pytestmark = pytest.mark.xdist_group("pytorch")
HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\ntorch.manual_seed(0)"


def at(marker):
    return {"line": marker, "condition": "$run"}


def names_of_nodes(d, script, condition="True"):
    d.start(
        script, nodes=[{"name": "*", "condition": f"{condition} and print('node', node.name, node.line)"}]
    ).finish()
    return dict(line.split()[1:] for line in d.printed.splitlines() if line.startswith("node "))


def test_nodes_are_named_by_module_path(d):
    script = d.write_script(
        HEADER,
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
                self.loose = [nn.Tanh()]

            def forward(self, x):
                return self.loose[0](self.encoder(x).relu())  # @forward

        model = Net()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):
            nn.MSELoss()(model(torch.ones(1, 3, 4)), torch.ones(1, 3, 4)).backward()
        optimizer.step()  # @step
        """,
    )
    lines = names_of_nodes(d, script)
    for name in (
        "encoder.layers.0.linear1/addmm",
        "gradients/encoder.layers.1.linear2/addmm_1/mm",
        "Net/relu",
        "Tanh/tanh",
    ):
        assert lines[name] == str(script.line("forward"))
    assert lines["optimizer/_fused_adam_"] == str(script.line("step"))
    assert {"MSELoss/mse_loss", "gradients/encoder.layers.0.norm1.bias/add_"} <= lines.keys()


def test_an_overwritten_activation_keeps_its_value(d):
    script = d.write_script(
        HEADER,
        """
        def block(x):
            out = x * 2  # @made
            row = out[0]
            out += 10  # @added
            row.zero_()  # @zeroed
            shared = out.numpy()
            shared[1] = -1
            big = torch.ones(2000, 1000)  # @big
            big.mul_(3)
            return out.sum()  # @last

        block(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        """,
    )
    d.start(script, at("made"), at("last")).stop()
    made = d.node
    assert d.text("out.clamp_(max=7)", "repl") == d.text("out") == "f32[2,2] [[2.0, 4.0], [6.0, 7.0]]"
    d.go()
    assert d.text("out") == "f32[2,2] [[0.0, 0.0], [-1.0, -1.0]]"
    assert d.text(f"`{made}`") == d.hover("out", "made") == "f32[2,2] [[2.0, 4.0], [6.0, 8.0]]"
    assert d.hover("out", "added") == "f32[2,2] [[12.0, 14.0], [16.0, 17.0]]"
    assert (d.hover("row", "zeroed"), d.text("`block/zero_`")) == ("f32[2] [12.0, 14.0]", "f32[2] [0.0, 0.0]")
    assert (d.hover("big", "big"), d.text("big")) == ("f32[2000,1000] all 1", "f32[2000,1000] all 3")
    d.go("reverseContinue")
    assert (d.node, d.text("$out")) == (made, "f32[2,2] [[2.0, 4.0], [6.0, 8.0]]")
    d.clear_and_finish()


def test_batch_norm_statistics_and_writes_through_views(d):
    script = d.write_script(
        HEADER,
        """
        norm = nn.BatchNorm1d(2)
        x = torch.tensor([[0.0, 10.0], [2.0, 30.0]], requires_grad=True)
        h = norm(x) * 1
        h[0].mul_(5)  # @write
        h.sum().backward()
        """,
    )
    d.start(script, nodes=["*/native_batch_norm", "gradients/mul_/mul"]).stop()
    assert d.text("inputs[3]") == "f32[2] [0.0, 0.0]"
    assert d.text("norm.running_mean") == "f32[2] [0.1, 2.0]"
    assert (d.go()["line"], d.text("out")) == (script.line("write"), "f32[2] [5.0, 5.0]")
    d.finish()


@pytest.mark.parametrize("kind", ["foreach=False", "foreach=True", "fused=True"])
def test_a_parameter_shows_its_gradient_and_stops_at_the_optimizers_write(d, kind):
    script = d.write_script(
        HEADER,
        f"""
        model = nn.Linear(2, 1)
        nn.init.ones_(model.weight)
        optimizer = torch.optim.SGD(model.parameters(), 0.5, {kind})
        model(torch.tensor([3.0, 4.0])).backward()
        optimizer.step()  # @step
        """,
    )
    d.start(script, "step").stop()
    layer = d.evaluate("model")
    assert layer["result"] == "Linear(in_features=2, out_features=1, bias=True) 2 tensors, 3 elements"
    assert d.values(d.children(layer)["weight"])["gradient"] == "f32[1,2] [[3.0, 4.0]]"
    info = d.request("dataBreakpointInfo", name="weight", variablesReference=layer["variablesReference"])
    d.request("setDataBreakpoints", breakpoints=[{"dataId": info["dataId"]}])
    assert d.go()["name"].startswith("optimizer/")
    assert d.text("model.weight") == "f32[1,2] [[-0.5, -1.0]]"
    assert "f32[1,2] [[1.0, 1.0]]" in d.scope("Inputs").values()
    d.finish()


def test_hooks_and_autocast(d):
    script = d.write_script(
        HEADER,
        """
        def double(module, inputs, output):
            return output * 2  # @forward hook

        def halve(gradient):
            return gradient / 2  # @gradient hook

        layer = nn.Linear(2, 2)
        layer.register_forward_hook(double)
        layer.register_full_backward_hook(lambda module, inputs, outputs: None)
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(torch.ones(1, 2, requires_grad=True))
        z = y.float().exp()  # @exp
        z.register_hook(halve)
        z.sum().backward()
        print(layer.weight.grad.tolist())
        """,
    )
    d.start(script, at("forward hook"), at("gradient hook"), nodes=["Linear/addmm"])
    assert d.stop()["name"] == "Linear/addmm (addmm) bf16[1,2]"
    result = d.array("out")
    assert d.go()["name"] == "Linear/mul (mul) bf16[1,2]"
    assert_allclose(d.array("out"), 2 * result)
    assert (d.go()["line"], d.text("out")) == (script.line("gradient hook"), "f32[1,2] [[0.5, 0.5]]")
    assert (d.frames[1]["name"], d.frames[1]["line"]) == ("forward: exp (exp) f32[1,2]", script.line("exp"))
    d.finish()
    assert d.printed == d.run_plain(script)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(d, reentrant):
    script = d.write_script(
        HEADER,
        f"""
        from torch.utils.checkpoint import checkpoint

        class Block(nn.Module):
            def forward(self, x):
                h = x.sin()  # @sin
                return F.dropout(h).exp()  # @exp

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.block = Block()

            def forward(self, x):
                return checkpoint(self.block, x, use_reentrant={reentrant}).tanh()

        x = torch.ones(8, requires_grad=True)
        Net()(x).sum().backward()
        print(x.grad.tolist())
        """,
    )
    lines = names_of_nodes(d, script)
    assert lines["block/sin"] == lines["gradients/recomputed/block/sin"] == str(script.line("sin"))
    assert lines[f"gradients/{'recomputed/' * reentrant}block/sin/cos"] == str(script.line("sin"))
    assert d.printed.splitlines()[-1] == d.run_plain(script).strip()


def test_function_transforms(d):
    script = d.write_script(
        HEADER,
        """
        def loss(w, x):
            h = (w * x).sin()  # @h
            return h.sum()

        w, xs = torch.tensor([1.0, 2.0]), torch.arange(6.0).reshape(2, 3)
        slopes = torch.func.vmap(torch.func.grad(loss), (None, 1))(w, xs)
        print(slopes.tolist(), torch.func.jacfwd(torch.sin)(w).tolist())
        """,
    )
    xs = np.arange(6.0).reshape(2, 3)
    d.start(script, at("h"), nodes=["gradients/loss/sin/cos"]).stop()
    assert d.text("x") == "f32[2,3] [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]] (vmap axis 1)"
    assert d.text("h").endswith("(vmap axis 0)")
    assert_allclose(d.array("h * 1"), np.sin(xs.T * [1, 2]), rtol=1e-6)
    d.go()
    assert d.frames[1]["name"] == "forward: loss/sin (sin) f32[3,2]"
    assert d.text("x").endswith("(vmap axis 1)")
    d.finish()
    assert d.printed == d.run_plain(script)


def test_a_backward_pass_on_another_thread_finds_its_forward_node(d):
    script = d.write_script(
        HEADER,
        """
        import threading
        loss = torch.ones(2, requires_grad=True).sin().sum()  # @forward
        worker = threading.Thread(target=lambda: loss.backward())
        worker.start()
        worker.join()
        """,
    )
    d.start(script, nodes=["gradients/*/cos"])
    assert (d.stop()["line"], d.node) == (script.line("forward"), "gradients/sin/cos")
    d.finish()


def test_a_gradient_node_shows_no_value_of_an_earlier_run(d):
    script = d.write_script(
        HEADER,
        """
        w, other = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        shift = torch.ones(2)
        torch.optim.SGD([other]).step()
        made = (w + shift).sin()  # @made
        torch.optim.SGD([other]).step()
        shift.zero_()
        made.sum().backward()
        """,
    )
    assert d.start(script, nodes=["gradients/sin/cos"]).stop()["line"] == script.line("made")
    assert (d.text("shift"), d.text("inputs[0]")) == ("f32[2] not kept", "f32[2] [2.0, 2.0]")
    d.finish()


def test_hover_on_lines_of_other_runs_and_iterations(d):
    script = d.write_script(
        HEADER,
        """
        layer, x = nn.Identity(), torch.ones(1)
        for step in range(2):
            with torch.no_grad():
                y = layer(x + 0)  # @earlier run
            x = x + 10  # @rebound
            g = x + 1  # @stop
            x = g * 10  # @ahead
        for step in range(2):
            g = x + 1  # @same run
            x = g * 10  # @next
        """,
    )
    d.start(script, at("stop")).stop()
    assert (d.hover("x", "earlier run"), d.hover("x", "rebound", before="= ")) == ("not kept", "f32[1] [1.0]")
    d.break_on_lines(at("same run") | {"hitCondition": "2"})
    d.go()
    assert d.hover("g", "next") == d.text("g") != d.hover("g", "stop")
    assert d.hover("x", "next") == "not computed yet"
    d.clear_and_finish()


def test_a_gradient_resolves_by_position(d):
    script = d.write_script(
        HEADER,
        """
        w, layer = torch.ones(1, requires_grad=True), nn.Sequential(nn.LazyLinear(1))
        (3 * w + layer(torch.tensor([5.0]))).sum().backward()
        layer = layer[0]
        size = layer.weight.grad.norm()  # @before
        nn.utils.clip_grad_value_(layer.parameters(), 1)
        w.data -= w.grad  # @update
        done = w * 1  # @done
        """,
    )
    d.start(script, at("done")).stop()
    assert (d.hover("layer.weight.grad", "before"), d.text("layer.weight.grad")) == (
        "f32[1,1] [[5.0]]",
        "f32[1,1] [[1.0]]",
    )
    assert d.hover("w.grad", "update") == "f32[1] [3.0]"
    with pytest.raises(Refused, match="only the elements of this tensor were kept"):
        d.text("$out.grad")
    d.finish()


def test_autograd_counts_writes_as_it_does_without_the_debugger(d):
    script = d.write_script(
        HEADER,
        """
        for kind in ("foreach", "fused"):
            w = torch.ones(2, requires_grad=True)
            loss = (w * w).sum()
            loss.backward(retain_graph=True)
            before = w.grad._version
            nn.utils.clip_grad_norm_(w, 1)
            torch.optim.Adam([w], **{kind: True}).step()
            try:
                loss.backward()
            except RuntimeError as error:
                print("inplace" in str(error))
            print(w._version, w.grad._version - before)
        """,
    )
    d.start(script, nodes=["nowhere"]).finish()
    assert d.printed == d.run_plain(script)
    assert d.printed.startswith("True")


def test_where_runs_end(d):
    script = d.write_script(
        HEADER,
        """
        model, x = nn.Linear(1, 1), torch.ones(1)
        optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu")
        x.neg()
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                model(x)
            x.neg()
        for factor in (1.0, float("inf")):
            scaler.scale(model(x) * factor).backward()  # tensordbg: ignore
            scaler.step(optimizer)
            scaler.update()
            x.neg()
        optimizer.zero_grad()
        torch.optim.LBFGS(model.parameters(), max_iter=1).step(lambda: model(x).neg().sum())
        """,
    )
    seen = [(int(d.text("run")), d.scope("Node")["pass"]) for _ in d.start(script, nodes=["neg"]).stops()]
    assert [(number - seen[0][0], pass_) for number, pass_ in seen] == [(n, "forward") for n in range(5)]


def test_without_an_optimizer_the_no_grad_block_ends_the_run(debug, write):
    script = write("""
        import torch
        w = torch.ones(2, requires_grad=True)
        for step in range(3):
            (w * w).sum().backward()
            with torch.no_grad():
                w -= 0.1 * w.grad
                w.grad.zero_()
    """)
    d = debug(script, nodes=["sum"])
    assert [(d.text("run"), d.text("step")) for _ in d.stops()] == [("1", "0"), ("2", "1"), ("3", "2")]


def test_arming_within_inference_mode_and_the_scripts_own_mode(d):
    script = d.write_script(
        HEADER,
        """
        from torch.utils.flop_counter import FlopCounterMode
        x = torch.ones(2, 2)
        with torch.inference_mode():
            a = x @ x  # @arm
        with FlopCounterMode(display=False) as counter:
            b = x @ x
        with torch.inference_mode():
            c = x + x  # @disarm
        print(counter.get_total_flops(), (x * 3).tolist(), torch._C._len_torch_dispatch_stack())
        """,
    )
    d.start(script, "arm", "disarm").stop()
    d.break_on_nodes("op:mm", "op:matmul")
    assert [d.go()["line"] for _ in range(3)] == [script.line(text) for text in ("arm", "b = ", "disarm")]
    d.break_on_nodes()
    assert "16 [[3.0, 3.0], [3.0, 3.0]] 0" in d.finish()


COMPILED = """
    from torch._dynamo.utils import counters
    calls = []

    def counting(graph, inputs):
        return lambda *args: calls.append(step) or graph(*args)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 2)
            self.linear.register_forward_hook(lambda module, inputs, output: output + 1)

        def forward(self, x):
            h = self.linear(x).tanh()  # @inside
            return torch.cond(h.sum() > -9, lambda: h * 2, lambda: h * 3, ())

    torch.compiler.reset()
    counters.clear()
    model = torch.compile(Net(), backend=counting, fullgraph=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(5):
        loss = model(torch.ones(2)).sum()
        loss.backward()  # @outside
        optimizer.step()
    print(calls, round(loss.item(), 4), dict(counters["graph_break"]))
"""


def test_a_compiled_function_stays_compiled_until_its_nodes_are_needed(d):
    script = d.write_script(HEADER, COMPILED)
    plain = d.run_plain(script)
    assert plain.startswith("[0, 1, 2, 3, 4] ")
    d.start(script, {"line": "outside", "condition": "step == 1"}, nodes=["optimizer/*_9"]).stop()
    d.break_on_lines("inside")
    assert d.go()["name"] == "Net/tanh (tanh) f32[2]"
    d.break_on_lines()
    d.finish()
    assert d.printed == plain.replace("1, 2, 3", "1, 3")

    # On the first call, too, when nothing is known of its lines yet.
    d.start(d.write_script(HEADER, COMPILED), "inside").stop()
    d.clear_and_finish()
    assert d.printed == plain.replace("0, 1, 2", "1, 2")


def test_a_data_breakpoint_leaves_a_compiled_model_compiled(d):
    script = d.write_script(
        HEADER,
        """
        model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 1))
        fast, optimizer = torch.compile(model), torch.optim.Adam(model.parameters())
        for step in range(3):  # @loop
            fast(torch.ones(4, 8)).square().mean().backward()
            optimizer.step()
        print(model[0].weight.tolist())
        """,
    )
    d.start(script, "loop").stop()
    d.break_on_lines()
    d.break_on_writes("model[0].weight")
    d.request("continue", threadId=d.stopped["threadId"])
    assert [d.node for _ in d.stops()] == ["optimizer/addcdiv_"] * 3
    assert d.printed == d.run_plain(script)


def test_a_compiled_function_that_writes_a_parameter_by_hand(d):
    script = d.write_script(
        HEADER,
        """
        w = nn.Parameter(torch.ones(1))

        @torch.compile(backend="aot_eager")
        def decay():
            with torch.no_grad():
                w.mul_(0.5)  # @inside

        for step in range(2):  # @loop
            decay()  # @call
        """,
    )
    d.start(script, "loop").stop()
    d.break_on_lines()
    d.break_on_writes("w")
    assert (d.go()["line"], d.text("out")) == (script.line("call"), "f32[1] [0.5]")
    assert (d.go()["line"], d.text("out")) == (script.line("inside"), "f32[1] [0.25]")
    d.finish()


def test_a_compiled_training_step(d):
    script = d.write_script(
        HEADER,
        """
        model = nn.Linear(2, 1)
        optimizer = torch.optim.Adam(model.parameters())

        @torch.compile(backend="aot_eager")
        def train(x):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()  # @step

        for step in range(4):
            train(torch.ones(2))  # @call
        print([round(value, 6) for value in model.weight[0].tolist()])
        """,
    )
    d.start(script, {"line": "call", "condition": "step == 2"}).stop()
    d.break_on_writes("model.weight")
    assert (d.go()["line"], d.node) == (script.line("step"), "optimizer/addcdiv_")
    first = int(d.text("run"))
    assert d.go() and int(d.text("run")) == first + 1
    d.finish()
    assert d.printed == d.run_plain(script)


FAILURES = {
    "layer(wide)": ("linear", ["f32[2,3]", "f32[5,4]", "f32[5]"], "wide"),
    "wide + layer(tall)": ("add", ["f32[2,3]", "f32[3,5]"], "wide"),
    "torch.cat([wide, tall.t()], dim=1)": ("cat", ["f32[2,3]", "f32[4,3]"], "wide"),
    "tall.view(5, -1)": ("view", ["f32[3,4]"], "tall"),
    "F.cross_entropy(wide, torch.zeros(7).long())": ("cross_entropy", ["f32[2,3]", "i64[7]"], "wide"),
    "nn.BatchNorm2d(3)(wide)": ("BatchNorm2d", ["f32[2,3]"], "wide"),
    "wide += F.dropout(tall)": ("add_", ["f32[2,3]", "f32[3,4]"], "wide"),
    "wide[:, 9]": ("index", ["f32[2,3]"], "wide"),
    # Either branch may have made it.
    "either @ either": ("matmul", ["f32[1,2]", "f32[1,2]"], None),
}


@pytest.mark.parametrize("statement", FAILURES)
def test_errors_with_nothing_armed(d, statement):
    script = d.write_script(
        HEADER,
        f"""
        def fail(wide, layer):
            tall = torch.ones(3, 4)  # @tall
            if wide.ndim:
                either = torch.ones(1, 2)
            else:
                either = torch.ones(1, 3)
            try:
                {statement}  # @failing
            finally:
                print("left")

        wide = torch.ones(2, 3) * 2  # @wide
        fail(wide, nn.Linear(4, 5))
        """,
    )
    op, shapes, maker = FAILURES[statement]
    assert d.start(script, on_thread=True).stop()["line"] == script.line("failing")
    inputs = list(d.scope("Inputs").values())
    assert (d.scope("Node")["op"], [text.split()[0] for text in inputs]) == (op, shapes)
    makers = [frame["line"] for frame in d.frames if frame["name"].startswith("←")]
    assert makers[:1] == ([script.line(maker)] if maker else [])
    # What a layer or a random op gave is not computed a second time.
    assert inputs[-1].endswith("not kept") == ("layer(tall)" in statement or "dropout" in statement)
    d.finish()


@pytest.mark.parametrize("operand", ["noted(x)", "next(batches)", "x.add_(1)"])
def test_finding_an_errors_inputs_repeats_no_effect(d, operand):
    script = d.write_script(
        HEADER,
        f"""
        def noted(x):
            log.append("called")
            return x

        x, log, batches = torch.ones(3), [], iter([torch.ones(3)] * 2)
        torch.ones(2) + {operand}
        """,
    )
    assert d.start(script, on_thread=True).stop()["name"] == "<module>"
    assert d.text("len(log) + 2 - len(list(batches)) + int(x[0]) - 1") == "1"
    assert (
        "set a function breakpoint"
        in d.request("exceptionInfo", threadId=d.stopped["threadId"])["description"]
    )
    d.finish()


def test_unusual_tensors(d):
    summaries = {
        "torch.eye(3).to_sparse()": "f32[3,3] sparse, 3 stored [1.0, 1.0, 1.0]",
        "torch.eye(2).to_sparse_csr()": "f32[2,2] sparse, 2 stored [1.0, 1.0]",
        "torch.nested.nested_tensor(rows)": "f32[2,?] ragged, 3 values [1.0, 1.0, 1.0]",
        "torch.nested.nested_tensor(rows, layout=torch.jagged)": "f32[2,?] ragged, 3 values [1.0, 1.0, 1.0]",
        "torch.ones(2, device='meta')": "f32[2] meta",
        "torch.tensor([1 + 2j]).conj()": "c64[1] [1-2j]",
        "torch.tensor([1.5, float('nan')]).to(torch.float8_e4m3fn)": "f8_e4m3fn[2] 1 NaN [1.5, nan]",
        "torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)": "qint8[2] dequantized [1.0, 1.0]",
        "torch.ones(1).expand(1000, 1000)": "f32[1000,1000] all 1",
        "nn.LazyLinear(2).weight": "not initialized",
        "nn.Sequential(nn.LazyLinear(2))": "Sequential 2 tensors, 0 elements",
        "nn.ModuleDict({'a b': nn.ReLU()})": "ModuleDict",
    }
    lines = ["rows = [torch.ones(1), torch.ones(2)]"]
    lines += [f"v{n} = {expression}" for n, expression in enumerate(summaries)]
    ending = "plain = torch.ones(2)\nplain.resize_(9)  # @done"
    # With every op watched, and then with none.
    for nodes in ([{"name": "*", "condition": "False"}], []):
        d.start(d.write_script(HEADER, *lines, ending), "done", nodes=nodes).stop()
        listed = d.scope("Locals")
        assert [listed[f"v{n}"] for n in range(len(summaries))] == list(summaries.values())
        d.finish()


def test_a_runs_values_are_let_go_when_it_ends(d):
    script = d.write_script(
        HEADER,
        """
        import gc
        from torch.multiprocessing.reductions import StorageWeakRef
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        optimizer.step()
        gc.disable()

        def train(batch):
            hidden = model(batch).relu()
            hidden.sum().backward()
            return [StorageWeakRef(each.untyped_storage()) for each in (batch, hidden)]

        storages = train(torch.ones(2))
        optimizer.step()
        print([each.expired() for each in storages])
        gc.enable()
        """,
    )
    d.start(script, nodes=["nowhere"]).finish()
    assert d.printed == "[True, True]\n"


def test_looking_draws_no_number(d):
    script = d.write_script(HEADER, "x = torch.ones(3).exp()\nprint(torch.rand(2).tolist())")
    d.start(script, nodes=["exp"]).stop()
    assert d.text("F.dropout(out).shape[0] + torch.rand(2).ndim") == "4"
    assert d.text("np.sum(out, axis=0) == out.sum(dim=0).item()") == "np.True_"
    d.finish()
    assert d.printed == d.run_plain(script)


def test_saved_scripted_and_exported_models_know_nothing_of_the_debugger(d, tmp_path):
    script = d.write_script(
        HEADER,
        """
        import hashlib, io, pickle, warnings
        warnings.simplefilter("ignore")
        model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), torch.ones(2)
        model(x)
        print(b"tensordbg" in pickle.dumps(model), model.state_dict())

        def doubled(x):
            with torch.no_grad():
                y = x * 2
            return y

        # PyTorch 2.16 has no TorchScript.
        if hasattr(torch.jit, "script"):
            print(torch.jit.trace(model, x).code, torch.jit.script(model)(x))
            print(torch.jit.script(doubled)(x))
        print(torch.fx.symbolic_trace(model).code, torch.export.export(model, (x,)).graph)
        rows = torch.arange(4.0)
        loader = torch.utils.data.DataLoader(rows, 2, num_workers=1, multiprocessing_context="fork")
        print([batch.tolist() for batch in loader])
        """,
    )
    d.start(script, nodes=["nowhere"]).finish()
    assert d.printed == d.run_plain(script)


@pytest.mark.parametrize("nodes", [[], ["nowhere"]], ids=["checked", "node by node"])
def test_blame_reaches_into_a_custom_op(d, nodes):
    script = d.write_script(
        HEADER,
        """
        @torch.library.custom_op("own::logs", mutates_args=())
        def logs(x: torch.Tensor) -> torch.Tensor:
            return x.log()  # @log
        print(logs(torch.zeros(2)).sum().item())
        """,
    )
    assert d.start(script, nodes=nodes).stop()["line"] == script.line("log")
    assert d.stopped["description"].startswith("nonfinite")
    d.finish()
