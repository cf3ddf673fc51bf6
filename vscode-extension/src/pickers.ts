import * as vscode from "vscode";

import { breakOnNode } from "./breakpoints";
import { type LanguageServer, revealCommand, type Row } from "./language";

interface Item extends vscode.QuickPickItem {
  row: Row;
}

const BREAK: vscode.QuickInputButton = {
  iconPath: new vscode.ThemeIcon("debug-breakpoint-function"),
  tooltip: "Break on Node",
};

export function goToNode(server: LanguageServer): void {
  const picker = nodePicker("Part of a node's name");
  const search = async (query: string): Promise<void> => {
    const rows = await server.rows("search", { query });
    if (picker.value === query) {
      picker.items = rows.map((row) => ({ ...itemOf(row), alwaysShow: true }));
    }
  };
  picker.onDidChangeValue(search);
  void search("");
}

export async function listNodes(server: LanguageServer, uri: string, first: number, last: number): Promise<void> {
  const picker = nodePicker("Nodes, in the order in which they run");
  picker.items = (await server.rows("nodesWithin", { uri, first, last })).map(itemOf);
}

function nodePicker(placeholder: string): vscode.QuickPick<Item> {
  const picker = vscode.window.createQuickPick<Item>();
  picker.placeholder = placeholder;
  picker.onDidTriggerItemButton(({ item }) => {
    breakOnNode(item.row);
  });
  picker.onDidAccept(() => {
    const location = picker.activeItems[0]?.row.location;
    picker.hide();
    if (location) {
      const { command, arguments: given = [] } = revealCommand(location);
      void vscode.commands.executeCommand(command, ...(given as unknown[]));
    }
  });
  picker.onDidHide(() => {
    picker.dispose();
  });
  picker.show();
  return picker;
}

function itemOf(row: Row): Item {
  // Here `$(name)` would become an icon.
  const plain = (text = ""): string => text.replaceAll("$(", () => "\\$(");
  const where =
    row.location &&
    `${vscode.workspace.asRelativePath(vscode.Uri.parse(row.location.uri))}:${String(row.location.range.start.line + 1)}`;
  return {
    label: plain(row.label),
    description: plain(`${row.description ?? ""} · ${where ?? ""}`),
    buttons: [BREAK],
    row,
  };
}
