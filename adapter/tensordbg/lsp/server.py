"""The protocol: each handler hands a document and the catalog to a function of its own."""

import asyncio
import dataclasses
import gc
import logging
import re
import sys
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

import tensordbg
from tensordbg.lsp import disk, hints, hover, navigation
from tensordbg.lsp.abilities import Abilities
from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.diagnostics import Diagnostics
from tensordbg.lsp.expressions import expressions_at
from tensordbg.lsp.lifecycle import Protocol
from tensordbg.lsp.tree import Row, Tree, node_row

# Editors do not watch a folder that git ignores, or one outside the workspace.
_SECONDS_BETWEEN_SCANS = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    # "on", "off" or "whileDebugging".
    hints: str = "on"
    has_code_lens: bool = True
    is_debugging: bool = False

    def updated(self, given: object) -> "Settings":
        """Some clients send none, or only those of other servers."""
        fields = given.get("tensordbg") if isinstance(given, dict) else None
        if not isinstance(fields, dict):
            return self
        return Settings(
            fields.get("hints", "on"), fields.get("codeLens", True), fields.get("isDebugging", False)
        )

    @property
    def shows_hints(self) -> bool:
        return self.is_debugging if self.hints == "whileDebugging" else self.hints != "off"


class Server(LanguageServer):
    protocol: Protocol

    def __init__(self) -> None:
        # Whole texts, since pygls applies an edit wrongly after a form feed.
        super().__init__(
            "tensordbg", tensordbg.__version__, types.TextDocumentSyncKind.Full, protocol_cls=Protocol
        )
        self.abilities = Abilities()
        # Of a client that has no workspace folders.
        self.root_uri = ""
        self.catalog = Catalog()
        self.settings = Settings()
        self.diagnostics = Diagnostics(self.catalog)

    def scan(self) -> None:
        # Not their keys, which pygls has unquoted once already.
        folders = [self.root_uri, *(each.uri for each in self.workspace.folders.values())]
        has_changed = self.catalog.scan(filter(None, map(disk.path_of, folders)))
        if self.diagnose() or has_changed:
            self.refresh()

    def diagnose(self) -> bool:
        """Whether anything has changed."""
        changes = list(self.diagnostics.changes())
        for each in changes:
            self.text_document_publish_diagnostics(each)
        return bool(changes)

    def refresh(self) -> None:
        if self.abilities.refreshes_hints:
            self.workspace_inlay_hint_refresh(None)
        if self.abilities.refreshes_lenses:
            self.workspace_code_lens_refresh(None)
        if self.abilities.is_extension:
            self.protocol.notify("tensordbg/changed", {"hasNodes": bool(self.catalog.graphs)})


def serve() -> None:
    """On standard input and output."""
    # Loading an index makes a great many lists, none of which is garbage.
    gc.set_threshold(100_000)
    # pygls warns of each cancellation that comes after the answer, and clients show that as an error.
    logging.getLogger("pygls").setLevel(logging.ERROR)
    server = Server()
    _follow_workspace(server)
    _annotate(server, server.catalog)
    _navigate(server, server.catalog)
    server.start_io()
    sys.exit(0 if server.protocol.is_shut_down else 1)


def _follow_workspace(server: Server) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        server.settings = server.settings.updated(params.initialization_options)
        server.abilities = Abilities.read(params.capabilities)
        server.root_uri = "" if params.workspace_folders else server.workspace.root_uri or ""
        server.catalog.width = server.workspace.position_codec.client_num_units

    @server.feature(types.INITIALIZED)
    def begin_scanning(params: types.InitializedParams) -> None:
        def scan_and_repeat() -> None:
            if not server.protocol.is_shut_down:
                asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_SCANS, scan_and_repeat)
                server.scan()

        scan_and_repeat()

    @server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def configure(params: types.DidChangeConfigurationParams) -> None:
        server.settings = server.settings.updated(params.settings)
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
        if not server.settings.has_code_lens:
            return []
        return hints.code_lenses(catalog.at(params.text_document.uri), server.abilities.is_extension)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def describe(params: types.HoverParams) -> types.Hover | None:
        document = catalog.at(params.text_document.uri)
        return hover.hover(catalog, document, params.position, server.abilities.reads_markdown)


def _navigate(server: Server, catalog: Catalog) -> None:
    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, types.DocumentSymbolOptions(label="Graph nodes"))
    def document_symbols(
        params: types.DocumentSymbolParams,
    ) -> list[types.DocumentSymbol] | list[types.SymbolInformation]:
        document = catalog.at(params.text_document.uri)
        found = navigation.document_symbols(document, server.abilities.document_symbol_kind)
        return (
            found if server.abilities.nests_symbols else [navigation.flat(document, each) for each in found]
        )

    @server.feature(types.WORKSPACE_SYMBOL)
    def workspace_symbols(params: types.WorkspaceSymbolParams) -> list[types.WorkspaceSymbol]:
        return navigation.workspace_symbols(catalog, params.query, server.abilities.workspace_symbol_kind)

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
