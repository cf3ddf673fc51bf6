"""An LSP client that talks to a real `tensordbg lsp`."""

import re
import sys
from pathlib import Path

from dap_client import Client, Refused

CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {"inlayHint": {"refreshSupport": True}, "workspaceFolders": True},
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {
            "hierarchicalDocumentSymbolSupport": True,
            "symbolKind": {"valueSet": [*range(1, 27)]},
        },
    },
    "experimental": {"tensordbg": True},
}


def units(text):
    return len(text.encode("utf-16-le")) // 2


class LanguageClient(Client):
    def __init__(self, *folders, is_started=True, **settings):
        super().__init__([sys.executable, "-m", "tensordbg", "lsp"])
        self.texts = {}
        if is_started:
            listed = [{"uri": Path(folder).as_uri(), "name": "folder"} for folder in folders]
            self.start(initializationOptions={"tensordbg": settings}, workspaceFolders=listed)

    def start(self, **params):
        """Returns the server's capabilities."""
        defaults = {"processId": None, "rootUri": None, "capabilities": CAPABILITIES}
        result = self.request("initialize", **defaults | params)
        self.notify("initialized")
        return result["capabilities"]

    def request(self, method, **params):
        number = next(self._numbers)
        self.write_message({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        response = self.wait(lambda message: message.get("id") == number and "method" not in message)
        assert not [message for message in self.log[-3:] if message.get("method") == "window/showMessage"]
        if "error" in response:
            raise Refused(response["error"])
        return response["result"]

    def notify(self, method, **params):
        self.write_message({"jsonrpc": "2.0", "method": method, "params": params})

    def until(self, holds):
        """Waits for the server to find changes in the index, until the condition holds."""
        while not holds():
            self.wait(lambda message: message.get("method") == "tensordbg/changed")

    def show(self, path, text=None):
        """Opens the file, or replaces its text."""
        uri, is_open = Path(path).as_uri(), Path(path) in self.texts
        text = self.texts[Path(path)] = Path(path).read_bytes().decode() if text is None else text
        document = {"uri": uri, "version": next(self._numbers)}
        if is_open:
            self.notify("textDocument/didChange", textDocument=document, contentChanges=[{"text": text}])
        else:
            self.notify(
                "textDocument/didOpen", textDocument=document | {"languageId": "python", "text": text}
            )
        return self

    def ask(self, method, path, **params):
        return self.request(f"textDocument/{method}", textDocument={"uri": Path(path).as_uri()}, **params)

    def lines(self, path):
        return re.split(r"\r?\n", self.texts.get(Path(path)) or Path(path).read_bytes().decode())

    def raw_hints(self, path, first=0, last=10**6):
        lines = {"start": {"line": first, "character": 0}, "end": {"line": last + 1, "character": 0}}
        return self.ask("inlayHint", path, range=lines)

    def hints(self, path):
        """By the marker of each line that has one, or else by its text."""
        lines = self.lines(path)
        return {
            lines[hint["position"]["line"]].rpartition("# @")[2].strip(): hint["label"]
            for hint in self.raw_hints(path)
        }

    def position(self, path, text):
        """Of the first place that reads so."""
        number, line = next((n, line) for n, line in enumerate(self.lines(path)) if text in line)
        return {"line": number, "character": units(line[: line.index(text)])}

    def hover(self, path, text):
        return self.ask("hover", path, position=self.position(path, text))

    def hover_text(self, path, text):
        """As it reads, without the links' targets."""
        found = self.hover(path, text)
        linked = found and re.sub(
            r"(?<!\\)\[((?:\\.|[^]\\])*)\]\(file:[^)]*\)", r"\1", found["contents"]["value"]
        )
        return found and re.sub(r"\\(.)|\*", r"\1", linked)

    def tree(self, key=(), path="", name=""):
        return self.request("tensordbg/tree", key=key, path=path, name=name)

    def nodes_on(self, path, line):
        return [row["name"] for row in self.tree(["line", str(path), line])]
