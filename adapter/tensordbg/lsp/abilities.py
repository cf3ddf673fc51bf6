"""What the client has said that it can take. The defaults are those of one that has said nothing."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from lsprotocol import types


@dataclass(frozen=True, slots=True)
class Abilities:
    refreshes_hints: bool = False
    refreshes_lenses: bool = False
    reads_markdown: bool = False
    nests_symbols: bool = False
    document_symbol_kind: types.SymbolKind = types.SymbolKind.Function
    workspace_symbol_kind: types.SymbolKind = types.SymbolKind.Function
    # Our own extension has the commands of the code lenses, and hears `tensordbg/changed`.
    is_extension: bool = False

    @staticmethod
    def read(client: types.ClientCapabilities) -> "Abilities":
        def said(path: str) -> Any:
            try:
                return attrgetter(path)(client)
            except AttributeError:
                return None

        def kind(feature: str) -> types.SymbolKind:
            known = said(f"{feature}.symbol_kind.value_set") or ()
            return (
                types.SymbolKind.Operator if types.SymbolKind.Operator in known else types.SymbolKind.Function
            )

        # The client lists its favourite first.
        formats = said("text_document.hover.content_format") or ()
        return Abilities(
            refreshes_hints=bool(said("workspace.inlay_hint.refresh_support")),
            refreshes_lenses=bool(said("workspace.code_lens.refresh_support")),
            reads_markdown=next(iter(formats), None) == types.MarkupKind.Markdown,
            nests_symbols=bool(said("text_document.document_symbol.hierarchical_document_symbol_support")),
            document_symbol_kind=kind("text_document.document_symbol"),
            workspace_symbol_kind=kind("workspace.symbol"),
            is_extension=isinstance(client.experimental, dict) and "tensordbg" in client.experimental,
        )
