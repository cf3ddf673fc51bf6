"""PyTorch's distributed jobs: each rank has a session, and only the one that made a NaN answers for it."""

import json
import sys
import time

import numpy as np
import pytest

import tensordbg as api
from checking import finding_of
from jobs import TORCHRUN, assert_all_end, family_of

HEADER = """
    import datetime, sys
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=SECONDS))
    rank = dist.get_rank()

    def train(fault, steps=3, **options):
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2), **options)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        workers = {} if fault else {"num_workers": 1, "multiprocessing_context": "fork"}
        data = torch.utils.data.DataLoader(torch.rand(3 * steps, 4) + rank, batch_size=3, **workers)
        for step, x in enumerate(data):
            is_planted = rank == 1 and step == 2
            y = model(x) ** 2
            a = torch.log(y * (not (is_planted and fault == "forward")))  # @forward
            b = torch.sqrt(y * (not (is_planted and fault == "backward")))  # @backward
            c = torch.sqrt(y * (not (is_planted and fault == "views")))  # @views
            if is_planted and fault == "error":
                y @ y  # @error
            assert not (is_planted and fault == "assertion")
            optimizer.zero_grad()
            (a + b + c).mean().backward()
            optimizer.step()
        return model.module.weight
"""
ONE_FAULT = HEADER.replace("SECONDS", "100") + "\n    train(sys.argv[1], steps=500)\n"
EVERY_FAULT = (
    HEADER.replace("SECONDS", "int(sys.argv[1])")
    + """
    print("weights", rank, train("").tolist(), flush=True)
    if len(sys.argv) > 2:
        sys.exit()
    train("forward")
    train("backward")
    train("views", gradient_as_bucket_view=True)

    # A mask travels, and is no news.
    mask = torch.full((2, 2), -torch.inf).triu(1) if rank else torch.zeros(2, 2)
    dist.broadcast(mask, 1)
    torch.softmax(torch.ones(2, 2) + mask, 1).sum().item()

    # As between the stages of a pipeline, only rank 0 has the loss.
    activation = torch.zeros(3)
    if rank:
        dist.send(torch.asin(activation + 2), 0)  # @sent
    else:
        dist.recv(activation, 1)
        (activation * torch.ones(3, requires_grad=True)).sum().backward()
    dist.barrier()
    """
)


def test_f5_on_torchrun(debug, children_of, write, start_job, python):
    script = write(EVERY_FAULT)
    d = debug(script, module="torch.distributed.run", args=[*TORCHRUN, script.path.name, "2"])
    ranks = children_of(d, 2, nodes=[{"name": "op:log", "hitCondition": "1"}])
    assert sorted(ranks) == ["rank 0", "rank 1"]
    for name, each in sorted(ranks.items()):
        assert (each.stop()["line"], f"rank {each.text('rank')}") == (script.line("forward"), name)
        assert each.array("out") == pytest.approx(np.log(each.array("inputs[0]")))
        each.break_on_nodes()
    first, second = ranks["rank 0"], ranks["rank 1"]
    first.request("continue", threadId=first.stopped["threadId"])
    # Longer than the script lets a rank wait.
    time.sleep(4)
    for marker in ("forward", "backward", "views", "sent"):
        assert second.go()["line"] == script.line(marker), finding_of(second)
        assert finding_of(second)[1].startswith("on rank 1, ")
    second.finish()
    first.stopped = None
    assert "A NaN or Inf from another rank has come by all_reduce" in first.finish()
    assert "has come by recv, and reaches the loss" in first.output
    assert "never stopped" not in d.finish()
    assert not [each for each in d.log if each.get("command") == "startDebugging"][2:], (
        "A helper asked for a session"
    )

    plain = start_job(python, "-m", "torch.distributed.run", *TORCHRUN, script.path.name, "100", "only").end()
    weights = [line for line in plain.splitlines() if line.startswith("weights")]
    assert len(weights) == 2 and all(line in d.stdout for line in weights)


def findings(folder, name="found.json"):
    return json.loads((folder / name).read_text())["findings"]


@pytest.mark.parametrize(
    "fault", ["backward", *(pytest.param(each, marks=pytest.mark.long) for each in ("forward", "error"))]
)
def test_check_on_torchrun(tensordbg, write, folder, fault):
    script = write(ONE_FAULT)
    job = tensordbg(
        "check", "--json", "found.json", "--record", "kept", "torchrun", *TORCHRUN, script.path.name, fault
    )
    job.expect("Setting OMP_NUM_THREADS|on rank")
    output = job.end(1)
    [found] = findings(folder)
    assert (found["rank"], found["line"], found["run"]) == (1, script.line(fault), 3)
    assert "of run 3 on rank 1" in output and output.count("Traceback") == (fault == "error"), output
    assert [each.node for each in api.load(folder / "kept" / "rank-1").findings] == [found["node"]]
    assert not api.load(folder / "kept" / "rank-0").findings
    with pytest.raises(Exception, match=r"a recording for each process.*rank-0.*rank-1"):
        api.load(folder / "kept")


@pytest.mark.long
def test_the_errors_that_follow_from_a_rank_that_has_failed_are_no_finding(tensordbg, write):
    job = tensordbg("check", "torchrun", *TORCHRUN, write(ONE_FAULT).path.name, "assertion")
    assert "No finding, but the script exited with 1" in job.end(3)


@pytest.mark.long
def test_check_under_torchrun(start_job, write, folder, python):
    script = write(ONE_FAULT)
    check = [
        sys.executable,
        "-m",
        "tensordbg",
        "check",
        "--python",
        python,
        "--json",
        "found.json",
        "--record",
        "kept",
    ]
    start_job(
        python, "-m", "torch.distributed.run", *TORCHRUN, "--no-python", *check, script.path.name, "backward"
    ).end(1)
    assert [each["line"] for each in findings(folder, "found.rank-1.json")] == [script.line("backward")]
    assert findings(folder, "found.rank-0.json") == []
    assert sorted(each.name for each in (folder / "kept").iterdir()) == ["rank-0", "rank-1"]


@pytest.mark.long
def test_a_sum_that_overflows_between_the_ranks_is_blamed_on_no_rank(tensordbg, write, folder):
    script = write("""
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor([3e38, 5.0])
        dist.all_reduce(total)  # @sum
        print(total / 2)
    """)
    tensordbg("check", "--json", "found.json", "torchrun", *TORCHRUN, script.path.name).end(1)
    [found] = findings(folder)
    assert (found["op"], found["line"]) == ("all_reduce", script.line("sum"))
    assert "The node to blame is not known" in found["message"]


@pytest.mark.long
def test_a_listening_job_waits_in_the_rank_that_has_the_finding(tensordbg, write, new_debugger, children_of):
    script = write(ONE_FAULT)
    job = tensordbg(
        "run", "--listen", "0", "--on-finding", "torchrun", *TORCHRUN, script.path.name, "forward"
    )
    job.expect("on rank 1(.|\n)*Waiting for an editor")
    d = new_debugger().attach(script, **job.configuration)
    assert children_of(d, 2)["rank 1"].stop()["line"] == script.line("forward")
    family = family_of(job.process)
    job.process.kill()
    assert_all_end(family)
