"""`tensordbg run --listen`, and scripts that call `debugpy.listen` themselves."""

import contextlib
import json
import os
import shutil
import socket
import stat
import threading

import psutil
import pytest

from checking import finding_of
from dap_client import Refused, Script
from jobs import eventually, family_of
from tensordbg.dap.paths import Paths
from tensordbg.jobs import channel
from tensordbg.jobs.hub import MOST_STRANGERS

LOOP = """
    import os, time

    step = 0
    while not os.path.exists("enough"):
        step += 1  # @step
        time.sleep(0.01)
    print("ended")
"""


def port_of(job):
    return job.configuration["connect"]["port"]


@pytest.mark.both_pythons
def test_it_waits_for_an_editor_and_runs_on_without(tensordbg, write, new_debugger, folder):
    script = write(LOOP)
    job = tensordbg("run", "--listen", "0", script.path.name)
    path = job.attach_file
    # The token is found beside the job.
    d = new_debugger().attach(script, "step", connect={"port": port_of(job)}, workspaceFolder=str(folder))
    assert (d.stop()["line"], d.text("step"), len(d.frames)) == (script.line("step"), "0", 1)
    with pytest.raises(Refused, match="An editor is attached already"):
        new_debugger().attach(script, **job.configuration)
    d.request("disconnect")

    again = new_debugger().attach(script, {"line": "step", "condition": "step > 3"}, **job.configuration)
    assert again.stop()["line"] == script.line("step")
    (folder / "enough").touch()
    again.finish()
    assert job.end().endswith("ended\n") and not os.path.exists(path)


def test_only_the_token_opens_it_and_only_its_owner_has_that(tensordbg, write, new_debugger, folder):
    script = write(LOOP)
    job = tensordbg("run", "--listen", "0", "--on-finding", script.path.name)
    given, address = job.configuration, ("127.0.0.1", port_of(job))
    assert stat.S_IMODE(os.stat(job.attach_file).st_mode) == 0o600
    family = eventually(lambda: (found := family_of(job.process))[1:] and found)
    assert not any(given["token"] in word for each in family for word in each.cmdline())
    listening = [c.laddr for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [address]

    with pytest.raises(Refused, match='It needs the "token"'):
        new_debugger().attach(script, connect=given["connect"])
    with pytest.raises(Refused, match="The token is wrong"):
        new_debugger().attach(script, **given | {"token": "0" * 64})
    for junk in (b"Content-Length: 2\r\n\r\n{}", b"[" * 4000 + b"\n", b"x" * 100_000, b'{"proof": null}\n'):
        with socket.create_connection(address, 5) as stranger, contextlib.suppress(ConnectionError):
            stranger.sendall(junk)
            assert list(json.loads(stranger.makefile("rb").read())) == ["tensordbg", "nonce"]
    # Callers that say nothing cannot keep the owner out.
    with contextlib.ExitStack() as idle:
        for _ in range(MOST_STRANGERS + 20):
            idle.enter_context(socket.create_connection(address))
        assert new_debugger().attach(script, "step", **given).stop()["line"] == script.line("step")

    taken = tensordbg("run", "--listen", str(address[1]), script.path.name)
    assert "Address already in use" in taken.end(2) and job.configuration == given


def test_whoever_has_taken_the_port_learns_nothing():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        heard = []

        def pretend():
            with (theirs := channel.Channel(listener.accept()[0])).socket:
                theirs.send(tensordbg="0.1.0", nonce="1")
                heard.append(theirs.receive())
                theirs.send(proof=heard[0]["proof"])
                theirs.send(problem="")

        threading.Thread(target=pretend).start()
        with pytest.raises(channel.Denied):
            channel.call(listener.getsockname(), "the secret", role="editor")
    assert "the secret" not in str(heard)


def test_f5_opens_no_port_on_which_another_user_could_attach(debug, write, new_debugger):
    script = write(LOOP)
    d = debug(script, "step")
    d.stop()
    offered = [
        each for body in d.events("debugpySockets") for each in body["sockets"] if not each["internal"]
    ]
    [ours] = [
        c.laddr for c in psutil.Process(d.process.pid).net_connections() if c.status == psutil.CONN_LISTEN
    ]
    assert (offered, ours.ip) == ([], "127.0.0.1") and d.events("debugpySockets")
    with pytest.raises(Refused, match='It needs the "token"'):
        new_debugger().attach(script, connect={"port": ours.port})


TRAINING = """
    import os, time
    import torch

    def report(loss):
        print("loss", loss.item())  # @report

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        y = model(torch.ones(2, 4)).abs()  # @model
        loss = torch.log(y * (step != 3)).sum()  # @log
        loss.backward()
        optimizer.step()
        report(loss)
    torch.ones(2) @ torch.ones(3)  # @error
"""


def test_on_finding_it_trains_until_a_check_fires_and_maps_paths(
    tensordbg, write, new_debugger, folder, tmp_path
):
    remote = write(TRAINING)
    (here := tmp_path / "a copy").mkdir()
    script = Script(shutil.copy(remote.path, here))
    job = tensordbg("run", "--listen", "0", "--on-finding", remote.path.name)
    job.expect("nonfinite at .* of run 4(.|\n)*Waiting for an editor")
    assert job.output.count("\nloss ") == 3

    mapped = job.configuration | {"pathMappings": [{"localRoot": str(here), "remoteRoot": "."}]}
    d = new_debugger().attach(script, "report", **mapped)
    assert (d.stop()["line"], finding_of(d)[0]) == (script.line("log"), "nonfinite")
    assert {each["source"]["path"] for each in d.frames} == {str(script.path)}
    assert d.hover("y", "log").startswith("f32[2,1]")
    columns = d.request("breakpointLocations", source={"path": str(script.path)}, line=script.line("log"))
    assert len(columns["breakpoints"]) > 1
    assert (d.go()["name"], d.frames[0]["source"]["path"]) == ("report", str(script.path))
    d.request("disconnect")

    job.expect("error at matmul(.|\n)*Waiting for an editor")
    nowhere = job.configuration | {
        "pathMappings": [{"localRoot": str(here / "none"), "remoteRoot": str(folder)}]
    }
    d = new_debugger().attach(script, **nowhere)
    assert (d.stop()["line"], d.node) == (script.line("error"), "matmul")
    source = d.frames[0]["source"]
    assert d.request("source", source=source, sourceReference=source["sourceReference"])[
        "content"
    ] == "\n".join(remote.lines)
    d.finish()
    assert job.end(1).count("error at") == 1


@pytest.mark.parametrize(
    "options", ["", pytest.param(", in_process_debug_adapter=True", marks=pytest.mark.long)]
)
def test_a_script_that_called_debugpy_listen(start_job, write, new_debugger, python, folder, options):
    script = write(f"""
        import os, time
        import debugpy, torch

        print("port", debugpy.listen(0{options})[1])
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        while not os.path.exists("enough"):
            y = model(torch.ones(2, 4)).abs()  # @model
            loss = torch.log(y * (not os.path.exists("fault"))).sum()  # @log
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print("stepped")
            time.sleep(0.01)
        print("ended")
    """)
    job = start_job(python, script.path.name)
    connect = {"port": int(job.expect(r"port (\d+)(.|\n)*stepped")[1])}
    for _ in range(2):
        d = new_debugger().attach(script, nodes=["op:abs"], connect=connect)
        assert (d.stop()["line"], d.text("out.shape == inputs[0].shape")) == (script.line("model"), "True")
        d.request("disconnect")
    d = new_debugger().attach(script, connect=connect)
    steps = job.output.count("stepped")
    eventually(lambda: job.output.count("stepped") > steps + 1)
    (folder / "fault").touch()
    assert (d.stop()["line"], finding_of(d)[0]) == (script.line("log"), "nonfinite")
    (folder / "enough").touch()
    d.process.kill()
    assert job.end().endswith("ended\n")


def test_wrong_calls_name_their_cause(tensordbg, write, new_debugger):
    script = write(LOOP)
    assert "--listen takes PORT" in tensordbg("run", "--listen", "70000", script.path.name).end(2)
    assert "It needs --listen" in tensordbg("run", "--on-finding", script.path.name).end(2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        connect = {"port": unused.getsockname()[1]}
        wrong = {
            "Connection refused. Is the script listening": {"connect": connect},
            'give "connect"': {"processId": 1},
            '"pathMappings" has to be': {"connect": connect, "pathMappings": ["/"]},
        }
        for cause, configuration in wrong.items():
            with pytest.raises(Refused, match=cause):
                new_debugger().attach(script, **configuration)


def test_the_protocols_order_and_capabilities(debug, tensordbg, write, new_debugger):
    script = write(LOOP)
    d = debug(script)
    assert d.log[0].get("command") == "initialize" and not d.capabilities["supportTerminateDebuggee"]
    with pytest.raises(Refused, match="started already"):
        d.request("attach", connect={"port": 1})
    with pytest.raises(Refused, match="counts lines and columns from 1"):
        new_debugger().request("initialize", linesStartAt1=False)

    job = tensordbg("run", "--listen", "0", script.path.name)
    d = new_debugger().attach(script, **job.configuration)
    assert d.events("capabilities") == [{"capabilities": {"supportTerminateDebuggee": True}}]
    d.request("disconnect", terminateDebuggee=True)
    assert "ended" not in job.end()


def test_paths_are_mapped_by_whole_names_and_across_systems():
    paths = Paths.of(
        [{"localRoot": "C:\\My Models\\", "remoteRoot": "/home/模型"}, {"localRoot": "/a", "remoteRoot": "/"}]
    )
    assert paths.remote("c:\\my models\\Net\\a.py") == "/home/模型/Net/a.py"
    assert paths.local("/home/模型/Net/a.py") == "C:\\My Models\\Net\\a.py"
    assert (paths.local("/home/模型2/a.py"), paths.remote("/ab/c.py")) == ("/a/home/模型2/a.py", "/ab/c.py")
