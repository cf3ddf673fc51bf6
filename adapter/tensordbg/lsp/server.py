"""The protocol: each handler hands a document and the catalog to a function of its own."""

import asyncio
import dataclasses
import gc
import re
from typing import Any

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

import tensordbg
from tensordbg.lsp import hints, hover, navigation
from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.diagnostics import Diagnostics
from tensordbg.lsp.expressions import expressions_at
from tensordbg.lsp.tree import Row, Tree, node_row

# Editors do not watch a folder that git ignores, or one outside the workspace.
_SECONDS_BETWEEN_SCANS = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    # "on", "off" or "whileDebugging".
    hints: str = "on"
    has_code_lens: bool = True
    is_debugging: bool = False

    @staticmethod
    def read(given: object) -> "Settings":
        fields = given.get("tensordbg") if isinstance(given, dict) else None
        if not isinstance(fields, dict):
            return Settings()
        return Settings(
            fields.get("hints", "on"), fields.get("codeLens", True), fields.get("isDebugging", False)
        )

    @property
    def shows_hints(self) -> bool:
        return self.is_debugging if self.hints == "whileDebugging" else self.hints != "off"


class Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts, since pygls applies an edit wrongly after a form feed.
        super().__init__("tensordbg", tensordbg.__version__, types.TextDocumentSyncKind.Full)
        self.catalog = Catalog()
        self.settings = Settings()
        self.diagnostics = Diagnostics(self.catalog)

    def scan(self) -> None:
        folders = map(uris.to_fs_path, self.workspace.folders or [self.workspace.root_uri or ""])
        has_changed = self.catalog.scan(filter(None, folders))
        if self.diagnose() or has_changed:
            self.refresh()

    def diagnose(self) -> bool:
        """Whether anything has changed."""
        changes = list(self.diagnostics.changes())
        for each in changes:
            self.text_document_publish_diagnostics(each)
        return bool(changes)

    def refresh(self) -> None:
        supported = self.client_capabilities.workspace or types.WorkspaceClientCapabilities()
        if supported.inlay_hint and supported.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)
        if supported.code_lens and supported.code_lens.refresh_support:
            self.workspace_code_lens_refresh(None)
        self.protocol.notify("tensordbg/changed", {"hasNodes": bool(self.catalog.graphs)})


def serve() -> None:
    """On standard input and output."""
    # Loading an index makes a great many lists, none of which is garbage.
    gc.set_threshold(100_000)
    server = Server()
    _follow_workspace(server)
    _annotate(server, server.catalog)
    _navigate(server, server.catalog)
    server.start_io()


def _follow_workspace(server: Server) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        server.settings = Settings.read(params.initialization_options)

    @server.feature(types.INITIALIZED)
    def begin_scanning(params: types.InitializedParams) -> None:
        def scan_and_repeat() -> None:
            asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_SCANS, scan_and_repeat)
            server.scan()

        server.catalog.width = server.workspace.position_codec.client_num_units
        scan_and_repeat()

    @server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def configure(params: types.DidChangeConfigurationParams) -> None:
        server.settings = Settings.read(params.settings)
        server.refresh()

    @server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
    def change_folders(params: types.DidChangeWorkspaceFoldersParams) -> None:
        server.scan()

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def open_(params: types.DidOpenTextDocumentParams) -> None:
        server.catalog.set_text(params.text_document.uri, params.text_document.text)
        server.scan()

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def change(params: types.DidChangeTextDocumentParams) -> None:
        uri = params.text_document.uri
        server.catalog.set_text(uri, server.workspace.get_text_document(uri).source)
        server.diagnose()

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def close(params: types.DidCloseTextDocumentParams) -> None:
        server.catalog.set_text(params.text_document.uri, None)


def _annotate(server: Server, catalog: Catalog) -> None:
    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        if not server.settings.shows_hints:
            return []
        uri = params.text_document.uri
        return hints.inlay_hints(catalog.at(uri), params.range, server.diagnostics.marks.get(uri, {}))

    @server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def code_lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
        return (
            hints.code_lenses(catalog.at(params.text_document.uri)) if server.settings.has_code_lens else []
        )

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def describe(params: types.HoverParams) -> types.Hover | None:
        return hover.hover(catalog, catalog.at(params.text_document.uri), params.position)


def _navigate(server: Server, catalog: Catalog) -> None:
    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, types.DocumentSymbolOptions(label="Graph nodes"))
    def document_symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
        return navigation.document_symbols(catalog.at(params.text_document.uri))

    @server.feature(types.WORKSPACE_SYMBOL)
    def workspace_symbols(params: types.WorkspaceSymbolParams) -> list[types.WorkspaceSymbol]:
        return navigation.workspace_symbols(catalog, params.query)

    @server.feature(types.TEXT_DOCUMENT_PREPARE_CALL_HIERARCHY)
    def prepare_flow(params: types.CallHierarchyPrepareParams) -> list[types.CallHierarchyItem] | None:
        return navigation.prepare_flow(catalog, catalog.at(params.text_document.uri), params.position) or None

    @server.feature(types.CALL_HIERARCHY_INCOMING_CALLS)
    def inputs(params: types.CallHierarchyIncomingCallsParams) -> list[types.CallHierarchyIncomingCall]:
        return navigation.incoming(catalog, params.item)

    @server.feature(types.CALL_HIERARCHY_OUTGOING_CALLS)
    def recipients(params: types.CallHierarchyOutgoingCallsParams) -> list[types.CallHierarchyOutgoingCall]:
        return navigation.outgoing(catalog, params.item)

    @server.feature("tensordbg/tree")
    def tree(params: Any) -> list[Row]:
        try:
            return Tree(catalog, params.path, params.name).children(params.key)
        except re.error as error:
            return [Row(f"The filter {error.pattern!r} is not a regular expression", error.msg, "error")]

    @server.feature("tensordbg/search")
    def search(params: Any) -> list[Row]:
        return [node_row(*found) for found in navigation.search(catalog, params.query)]

    @server.feature("tensordbg/nodesWithin")
    def nodes_within(params: Any) -> list[Row]:
        nodes = navigation.within(catalog, catalog.at(params.uri), params.first, params.last)
        return [node_row(*found) for found in nodes]

    @server.feature("tensordbg/nodeAt")
    def node_at(params: Any) -> list[Row]:
        found = expressions_at(catalog.at(params.uri), types.Position(params.line, params.character))
        return [node_row(each.result, catalog.locate(each.result)) for each in found[:1]]
