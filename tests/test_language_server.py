"""The language server's features, on the index of one real PyTorch run."""

import itertools
import json
import os
import shutil
import sys
import textwrap
import zipfile

import pytest
from lsprotocol import types
from markdown_it import MarkdownIt

from dap_client import PATIENCE, Debugger, Refused, Script
from lsp_client import LanguageClient

pytestmark = pytest.mark.xdist_group("language server")

MODEL = '''
import torch
from torch import nn

class Block(nn.Module):
    """A docstring, in which
def this() is no function.
    """

    def __init__(self, given, width):
        super().__init__()
        self.linear = nn.Linear(given, width)

    def forward(self, x):
        x = self.linear(x)  # @linear
        x = torch.relu(x)
        x = x * 2  # @double
        x = torch.relu(x)
        return x

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(4, 8), Block(8, 2)])
        self.add_module("<b>[x](command:y)*$(zap)`", nn.Tanh())

    def forward(self, x):
        for block in self.blocks:
            x = block(x)  # @block
        x = list(self.children())[1](x)  # @odd
        return torch.cat(  # @cat
            [x,
             x.exp()],  # @exp
            dim=1,
        )
'''
TRAIN = """
import sys
import torch
from model import Net

net = Net()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for size in map(int, sys.argv[1:]):
    y = net(torch.ones(size, 4))  # @call
    loss = y.square().mean()  # @loss
    loss.backward()  # @backward
    optimizer.step()  # @update
    print(y)  # @print
"""
PREDICT = """
import torch
from model import Block

with torch.no_grad():
    Block(4, 3)(torch.ones(1, 4))  # @predict
"""
FAULTY = """import torch
é = "模型🙂"; y = torch.full((2,), -1.0).log()
print(y)
"""
MODEL_HINTS = {
    "self.linear = nn.Linear(given, width)": "uniform_ f32[?] +3",
    "linear": "addmm f32[5,?] +3",
    "x = torch.relu(x)": "relu f32[5,?] +1",
    "double": "mul f32[5,?] +1",
    "self.blocks = nn.ModuleList([Block(4, 8), Block(8, 2)])": "uniform_ f32[2] +3",
    "block": "relu f32[5,?] +9",
    "odd": "tanh f32[5,2]",
    "cat": "cat f32[5,4]",
    "exp": "exp f32[5,2]",
}


def launch(script, *arguments, **options):
    return Debugger(sys.executable).launch(Script(script), args=list(arguments), **options)


def run(*debuggers):
    for d in debuggers:
        d.finish()
        d.close()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for name, text in {"model.py": MODEL, "train.py": TRAIN, "predict.py": PREDICT}.items():
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    run(launch(folder / "train.py", "5", "5", "5"))
    return folder


@pytest.fixture
def project(trained, folder):
    """The project has been moved since its run."""
    return shutil.copytree(trained, folder / "moved (copy)")


@pytest.fixture
def server(project):
    client = LanguageClient(project).show(project / "model.py").show(project / "train.py")
    yield client
    client.close()


def hinted_lines(server, path, text):
    """After an edit: the number and the text of each line that has a hint."""
    lines = server.show(path, text).lines(path)
    return {hint["position"]["line"] + 1: lines[hint["position"]["line"]] for hint in server.raw_hints(path)}


def test_hints(server, project):
    assert server.hints(project / "model.py") == MODEL_HINTS
    assert server.hints(project / "train.py") == {
        "net = Net()": "uniform_ f32[2] +3",
        "call": "cat f32[5,4] +13",
        "loss": "mean f32[] +1",
        "backward": "31 gradient nodes",
        "update": "4 optimizer nodes",
    }
    assert [hint["position"]["line"] for hint in server.raw_hints(project / "train.py", 7, 8)] == [7, 8]


def test_the_setting_for_hints(server, project):
    def count(**settings):
        server.notify("workspace/didChangeConfiguration", settings={"tensordbg": settings})
        return len(server.hints(project / "train.py"))

    assert count(hints="off", isDebugging=True) == count(hints="whileDebugging", isDebugging=False) == 0
    assert count(hints="whileDebugging", isDebugging=True) == count(hints="on") == 5


def test_hover(server, project):
    model = project / "model.py"
    assert server.hover_text(model, "exp()").split("\n\n")[0].split("\n")[::2] == [
        "Net/exp (exp) f32[5,2]",
        "- recipients: Net/cat, gradients/Net/exp/mul",
    ]
    assert "- gradient nodes: gradients/Net/exp/mul, gradients/Net/exp/add\n" in server.hover_text(
        model, "exp()"
    )
    assert server.hover_text(model, "dim=1").startswith("Net/cat (cat) f32[5,4]")
    assert server.hover_text(model, "x = x * 2").startswith("blocks.1/mul (mul) f32[5,2]")
    assert "- inputs: blocks.1.linear.bias f32[2], blocks.0/relu_1, " in server.hover_text(
        model, "self.linear(x)"
    )
    assert " and 2 more\n\ntrain.py, " in server.hover_text(project / "train.py", "net(torch")
    assert server.hover(model, "self.blocks:") is server.hover(model, "class Net") is None


def test_names_stay_text_and_link_to_their_lines(server, project):
    model = project / "model.py"
    markdown = server.hover(model, "exp()")["contents"]["value"]
    parsed = MarkdownIt("commonmark", {"html": True})
    parsed.validateLink = bool
    tokens = [token for block in parsed.parse(markdown) for token in block.children or ()]
    assert {token.type.partition("_")[0] for token in tokens} == {"text", "link", "strong", "em"}
    links = {b.content: a.attrs["href"] for a, b in itertools.pairwise(tokens) if a.type == "link_open"}
    assert links["<b>[x](command:y)*$(zap)`/tanh"] == f"{model.as_uri()}#L{Script(model).line('odd')},13"
    assert all(href.startswith("file:") for href in links.values())


def test_code_lens_and_its_list(server, project):
    model = project / "model.py"
    lenses = [(each["range"]["start"]["line"] + 1, each["command"]) for each in server.ask("codeLens", model)]
    counts = {line: command["title"] for line, command in lenses[::2]}
    assert counts == {
        4: "14 nodes",
        9: "4 nodes",
        13: "10 nodes",
        20: "17 nodes",
        21: "4 nodes",
        26: "13 nodes",
    }
    (_, listing), (_, breaking) = (each for each in lenses if each[0] == 13)
    assert (breaking["title"], breaking["arguments"][1]) == ("Break on nodes", [14, 15, 16, 17])
    rows = server.request(
        "tensordbg/nodesWithin", **dict(zip(["uri", "first", "last"], listing["arguments"], strict=True))
    )
    ends = [".linear/t", ".linear/addmm", "/relu", "/mul", "/relu_1"]
    assert [row["name"] for row in rows] == [f"blocks.{n}{end}" for n in "01" for end in ends]


def test_symbols_and_data_flow(server, project):
    model = project / "model.py"
    symbols = {each["name"]: each for each in server.ask("documentSymbol", model)}
    assert symbols["Net/cat"]["detail"] == "cat f32[5,4]"
    assert [symbols["Net/cat"]["range"][end]["line"] + 1 for end in ("start", "end")] == [30, 34]
    assert not any(name.startswith("gradients/") for name in symbols)
    found = server.request("workspace/symbol", query="NET/exp")
    assert [(each["name"], each["location"]["range"]["start"]["line"] + 1) for each in found] == [
        ("Net/exp", 32),
        ("gradients/Net/exp/mul", 32),
        ("gradients/Net/exp/add", 32),
    ]
    assert server.request("workspace/symbol", query="") == []

    [cat] = server.ask("prepareCallHierarchy", model, position=server.position(model, "cat("))
    inputs = [call["from"] for call in server.request("callHierarchy/incomingCalls", item=cat)]
    assert [each["name"][-4:] for each in inputs] == ["tanh", "/exp"]
    recipient = server.request("callHierarchy/outgoingCalls", item=cat)[0]["to"]
    assert (recipient["name"], recipient["uri"]) == ("pow", (project / "train.py").as_uri())
    assert server.ask("prepareCallHierarchy", model, position=server.position(model, "class Net")) is None


def test_graph_sources(server):
    def labels(rows):
        return [row["label"] for row in rows]

    files = server.tree()
    assert [(row["label"], row["description"].partition(" ·")[0]) for row in files] == [
        ("model.py", "17 nodes, 17 tensors"),
        ("train.py", "55 nodes, 55 tensors"),
    ]
    assert labels(server.tree(path=r"train\.py$")) == ["train.py"]
    [line] = server.tree(files[0]["key"], name="^net/exp")
    [node] = server.tree(line["key"], name="^net/exp")
    assert (line["label"], node["label"], node["description"]) == (
        "32: x.exp()],  # @exp",
        "Net/exp",
        "exp f32[5,2]",
    )
    sides = server.tree(node["key"])
    assert labels(sides) == ["inputs", "recipients", "gradient nodes"]
    assert labels(server.tree(sides[2]["key"])) == ["gradients/Net/exp/mul", "gradients/Net/exp/add"]
    assert labels(server.tree(name="(")) == ["The filter '(' is not a regular expression"]


def test_annotations_follow_edits(server, project):
    model = project / "model.py"
    text = model.read_text()
    before = hinted_lines(server, model, text)
    assert list(before) == [11, 14, 15, 16, 17, 23, 28, 29, 30, 32]

    def edited(old, new):
        assert text.count(old) == 1
        return hinted_lines(server, model, text.replace(old, new))

    def without(*lost, moved=0, after=0):
        return {n + moved * (n > after): line for n, line in before.items() if n not in lost}

    assert edited("import torch\n", "import torch\n\ndef half_typed(\n") == without(moved=2)
    assert edited("x * 2", "x * 3") == without(16)
    assert (
        edited("def forward(self, x):\n        x = self", "def renamed(self, x):\n        x = self") == before
    )
    # Of two equal lines, the one that is left keeps its own nodes.
    assert edited("        x = torch.relu(x)\n        x = x * 2", "        x = x * 2") == without(
        15, moved=-1, after=15
    )
    assert server.hover_text(model, "torch.relu").startswith("blocks.1/relu_1 ")
    # And if either may be the one that is left, it gets none.
    assert 15 not in edited("        x = x * 2  # @double\n        x = torch.relu(x)\n", "")
    assert edited("dim=1", "dim=0") == without(30)
    # The same text in another function is other code.
    other = (
        text.replace("        x = x * 2  # @double\n", "")
        + "\ndef other(x):\n    if x:\n        x = x * 2  # @double\n"
    )
    assert "        x = x * 2  # @double" not in hinted_lines(server, model, other).values()
    assert hinted_lines(server, model, f'"""\n{text[text.index("class Net") :]}"""') == {}

    head, block, net = text.replace("class ", "\0class ").split("\0")
    server.show(model, f"{head}{net}\n\x0c\n{block}".replace("\n", "\r\n"))
    assert server.hints(model) == MODEL_HINTS
    assert hinted_lines(server, model, text) == before


def test_a_file_that_was_changed_outside_the_editor(project):
    model, train = project / "model.py", project / "train.py"
    model.write_text("# One.\n# Two.\n" + model.read_text().replace("x.exp()", "x.cos()"))
    server = LanguageClient(project).show(train)
    assert (
        server.request("workspace/symbol", query="blocks.0/mul")[0]["location"]["range"]["start"]["line"]
        == 17
    )
    assert server.request("workspace/symbol", query="Net/exp") == []
    assert server.hints(model) == {
        key: hint for key, hint in MODEL_HINTS.items() if key not in ("exp", "cat")
    }
    server.close()


def test_runs_at_once_and_several_folders(project, trained, folder):
    other = shutil.copytree(trained, folder / "other")
    server = LanguageClient(project, other)
    run(launch(project / "train.py", "5", "5", "7"), launch(project / "predict.py"))
    server.until(lambda: "predict" in server.hints(project / "predict.py"))
    server.until(lambda: server.hints(project / "train.py")["call"] == "cat f32[?,4] +13")
    # The later launch stands for a line that both have run, and the hover has both.
    assert server.hints(project / "model.py")["double"] == "mul f32[1,3]"
    assert server.hints(project / "model.py")["cat"] == "cat f32[?,4]"
    both = server.hover_text(project / "model.py", "x * 2")
    assert [part.rpartition("\n")[2].partition(",")[0] for part in both.split("\n\n---")] == [
        "predict.py",
        "train.py",
    ]
    assert server.hints(other / "model.py") == MODEL_HINTS
    assert not list(project.glob(".tensordbg/**/*.tmp"))
    server.close()


def test_an_unreadable_index_is_passed_over_and_rebuilt(project):
    [graph] = project.glob(".tensordbg/index/*/*.graph")
    with zipfile.ZipFile(graph) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}

    def write_with(name, part, **changes):
        with zipfile.ZipFile(graph.with_stem(name), "w") as archive:
            for each, data in (parts | {part: json.dumps(json.loads(parts[part]) | changes)}).items():
                archive.writestr(each, data)

    write_with("newer", "header.json", version=2)
    write_with("astray", "nodes.json", stacks=[[10**6]])
    write_with("mistyped", "nodes.json", op=[1] * 55)
    graph.write_bytes(graph.read_bytes()[:500])
    graph.with_suffix(".values").write_text("[")
    # With no folder open, the index is found above the file.
    server = LanguageClient().show(project / "model.py")
    assert (server.hints(project / "model.py"), server.tree()) == ({}, [])
    run(launch(project / "train.py", "5", "5", "5"))
    server.until(lambda: server.hints(project / "model.py") == MODEL_HINTS)
    assert not graph.with_stem("newer").exists()
    assert os.stat(graph).st_mode & 0o077 == 0
    server.close()


def test_a_file_that_is_saved_after_its_import_gets_no_annotation(project):
    shutil.rmtree(project / ".tensordbg")
    model = project / "model.py"
    d = launch(project / "train.py", "5", stopOnEntry=True)
    d.stop()
    d.break_on_lines("net = Net()")
    d.go()
    model.write_text(model.read_text().replace("import torch\n", "import torch\n\n"))
    run(d)
    server = LanguageClient(project)
    assert (server.hints(model), server.hints(project / "train.py")["loss"]) == ({}, "mean f32[] +1")
    server.close()


def test_a_launch_that_is_cut_short_leaves_what_it_did_not_reach(server, project):
    d = launch(project / "train.py", "5", "5", "5", stopOnEntry=True)
    d.stop()
    d.break_on_lines("double", script=Script(project / "model.py"))
    d.go()
    server.until(lambda: server.hints(project / "model.py")["linear"] == "addmm f32[5,8] +1")
    d.close()
    assert server.hints(project / "model.py")["cat"] == MODEL_HINTS["cat"]


def test_inline_values_at_a_stop(project):
    model = Script(project / "model.py")
    d = launch(project / "train.py", "5", stopOnEntry=True)
    d.stop()
    d.break_on_lines({"line": "double", "condition": "$run", "hitCondition": "2"}, script=model)
    d.break_on_lines("update")
    d.go()
    shown = d.inline_values(model)
    # Neither the first block's last line, nor the line whose call is under way.
    assert list(shown)[1:-1] == ["linear", "x = torch.relu(x)", "double"]
    assert shown["double"] == f"mul = {d.text('$out')}"
    assert shown["linear"].startswith("addmm = f32[5,2] ")
    text = "\n" + model.path.read_text().replace("self.linear(x)", "self.linear(x + 1)")
    request = {"frameId": d.frames[0]["id"], "path": str(model.path), "text": text}
    assert [each["line"] for each in d.request("inlineValues", first=13, last=20, **request)["values"]] == [
        16,
        17,
    ]
    span = d.request("nodeSpan", **request)["span"]
    assert [span[key] for key in ("line", "column", "endLine", "endColumn")] == [17, 13, 17, 18]

    d.go()
    assert d.inline_values() == {"call": f"y = {d.text('y')}", "loss": f"loss = {d.text('loss')}"}
    run(d)


def error_code(server, method, **params):
    with pytest.raises(Refused) as refusal:
        server.request(method, **params)
    return refusal.value.args[0]["code"]


def methods_sent(server):
    return {message["method"] for message in server.log if "method" in message}


def test_each_request_is_answered_at_each_stage(project):
    model, server = project / "model.py", LanguageClient(is_started=False)
    server.show(model, "dropped").texts.clear()
    assert error_code(server, "workspace/symbol", query="exp") == types.ErrorCodes.ServerNotInitialized
    server.start(rootUri=project.as_uri())
    assert server.hints(model) == MODEL_HINTS
    assert error_code(server, "initialize", capabilities={}) == types.ErrorCodes.InvalidRequest
    assert error_code(server, "textDocument/hover", position=1) == types.ErrorCodes.InvalidParams
    assert error_code(server, "$/unknown") == types.ErrorCodes.MethodNotFound

    server.write_message(
        {"jsonrpc": "2.0", "id": "x", "method": "workspace/symbol", "params": {"query": "e"}}
    )
    server.notify("$/cancelRequest", id="x")
    assert server.wait(lambda message: message.get("id") == "x")["result"]

    server.write_message({"jsonrpc": "2.0", "id": "end", "method": "shutdown"})
    assert server.wait(lambda message: message.get("id") == "end")["result"] is None
    assert error_code(server, "workspace/symbol", query="exp") == types.ErrorCodes.InvalidRequest
    abrupt = LanguageClient()
    for each, code in [(server, 0), (abrupt, 1)]:
        each.write_message({"jsonrpc": "2.0", "method": "exit"})
        assert each.process.wait(PATIENCE) == code


def test_a_client_that_has_no_capabilities(project, server):
    model, plain = project / "model.py", LanguageClient(is_started=False)
    plain.start(capabilities={}, rootPath=str(project), initializationOptions={"tensordbg": {"hints": "off"}})
    plain.notify("workspace/didChangeConfiguration", settings=None)
    assert plain.hints(model) == {}
    contents = plain.hover(model, "exp()")["contents"]
    assert contents["kind"] == "plaintext"
    assert contents["value"].startswith("Net/exp (exp) f32[5,2]\n- inputs: <b>[x](command:y)*$(zap)`/tanh\n")
    symbols = plain.ask("documentSymbol", model) + plain.request("workspace/symbol", query="Net/cat")
    assert {(each["kind"], each["location"]["uri"]) for each in symbols} == {
        (types.SymbolKind.Function, model.as_uri())
    }
    assert server.ask("documentSymbol", model)[0]["kind"] == types.SymbolKind.Operator
    assert [each["command"] for each in plain.ask("codeLens", model)[:2]] == [
        {"title": "14 nodes", "command": ""},
        {"title": "4 nodes", "command": ""},
    ]
    assert methods_sent(plain) == set()
    assert methods_sent(server) == {"workspace/inlayHint/refresh", "tensordbg/changed"}
    plain.close()


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A script with a finding, whose columns differ in each encoding."""
    script = tmp_path_factory.mktemp("faulty") / "faulty.py"
    script.write_text(FAULTY, encoding="utf-8")
    d = launch(script)
    d.stop()
    run(d)
    return script


def diagnostics(server, path):
    published = server.wait(lambda message: message.get("params", {}).get("uri") == path.as_uri())
    return published["params"]["diagnostics"]


@pytest.mark.parametrize(
    ("encoding", "codec", "size"), [("utf-8", "utf-8", 1), (None, "utf-16-le", 2), ("utf-32", "utf-32-le", 4)]
)
def test_columns_are_in_the_encoding_that_was_agreed(faulty, encoding, codec, size):
    server, line = LanguageClient(is_started=False), FAULTY.splitlines()[1]
    agreed = server.start(capabilities={"general": {"positionEncodings": ["ebcdic", encoding or "utf-7"]}})
    assert agreed["positionEncoding"] == (encoding or "utf-16")
    start, end = (
        {"line": 1, "character": len(text.encode(codec)) // size}
        for text in (line.partition("torch")[0], line)
    )
    [finding] = diagnostics(server.show(faulty), faulty)
    assert finding["range"] == {"start": start, "end": end}
    before, first, last = (
        server.ask("hover", faulty, position={"line": 1, "character": character})
        for character in (start["character"] - 1, start["character"], end["character"] - 1)
    )
    assert (before, first["range"]["start"], last["range"]) == (None, start, finding["range"])
    assert server.raw_hints(faulty)[0]["position"] == end
    server.close()


def test_folders_come_and_go_and_only_files_have_nodes(trained, folder):
    project = shutil.copytree(trained, folder / "C# 100%41?")
    model, listed = project / "model.py", [{"uri": project.as_uri(), "name": "project"}]
    server = LanguageClient(is_started=False)
    server.start(
        rootUri=project.as_uri(), workspaceFolders=[*listed, {"uri": "vscode-vfs://x/y", "name": "y"}]
    )
    assert server.hints(model) == MODEL_HINTS

    def symbols(uri):
        return server.request("textDocument/documentSymbol", textDocument={"uri": uri})

    assert symbols(model.as_uri().replace("file://", "file://localhost")) == symbols(model.as_uri()) != []
    for scheme in ("untitled", "git", "vscode-notebook-cell"):
        uri = model.as_uri().replace("file", scheme, 1)
        document = {"uri": uri, "version": 1, "languageId": "python", "text": model.read_text()[1:]}
        server.notify("textDocument/didOpen", textDocument=document)
        assert symbols(uri) == []
    assert server.hints(model) == MODEL_HINTS
    for added, removed, hints in [([], listed, {}), (listed, [], MODEL_HINTS)]:
        server.notify("workspace/didChangeWorkspaceFolders", event={"added": added, "removed": removed})
        assert server.hints(model) == hints
    server.close()


def test_huge_files_and_pipes_are_not_read(server, project, faulty):
    model, train = project / "model.py", project / "train.py"
    text, padding = model.read_text(), "# " + "x" * (1 << 20) + "\n"
    assert server.show(model, text + padding).hints(model) == MODEL_HINTS
    assert server.show(model, text + padding * 2).raw_hints(model) == []
    server.show(model, text).notify("textDocument/didClose", textDocument={"uri": train.as_uri()})
    train.unlink()
    os.mkfifo(train)
    findings = shutil.copytree(faulty.parent / ".tensordbg/findings", project / ".tensordbg/findings")
    [stored] = findings.iterdir()
    for name, file in {"pipe": str(train), "mistyped": 7, "nul": "\0"}.items():
        stored.with_stem(name).write_text(
            stored.read_text().replace(json.dumps(str(faulty)), json.dumps(file))
        )
    os.mkfifo(findings / "endless.json")
    assert len(diagnostics(server, faulty)) == 1
    assert [row["label"] for row in server.tree()] == ["model.py"]


def test_a_state_folder_above_counts_only_for_the_editors_files(project, faulty):
    """As when scripts of several projects have been run from the home folder."""
    shutil.copytree(faulty.parent / ".tensordbg/findings", project / ".tensordbg/findings")
    (inner := project / "inner").mkdir()
    server = LanguageClient(inner).show(inner / "other.py", "")
    assert (server.tree(), methods_sent(server) & {"textDocument/publishDiagnostics"}) == ([], set())
    assert server.show(project / "model.py").hints(project / "model.py") == MODEL_HINTS
    server.close()


def test_another_users_state_folder_counts_only_in_the_workspace(project):
    if os.geteuid():
        pytest.skip("Only root can give a folder away.")
    model = project / "model.py"
    os.chown(project / ".tensordbg", 1, -1)
    for server, hints in [(LanguageClient(), {}), (LanguageClient(project), MODEL_HINTS)]:
        assert server.show(model).hints(model) == hints
        server.close()
