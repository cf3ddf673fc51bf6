import * as vscode from "vscode";

import { type LanguageServer, revealCommand, type Row } from "./language";

const SOURCES = "tensordbg.sources";
const FLOW = "tensordbg.flow";

class Rows implements vscode.TreeDataProvider<Row> {
  private readonly changes = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.changes.event;
  readonly filters = { path: "", name: "" };
  /** In place of the server's files. */
  roots: Row[] | undefined;
  private readonly ids = new WeakMap<Row, string>();

  constructor(private readonly server: LanguageServer) {}

  refresh(): void {
    this.changes.fire(undefined);
  }

  async getChildren(parent?: Row): Promise<Row[]> {
    const own = parent ? undefined : this.roots;
    const rows = own ?? (await this.server.rows("tree", { key: parent?.key ?? [], ...this.filters }));
    // So that what is open stays open when the index changes.
    const prefix = parent ? (this.ids.get(parent) ?? "") : "";
    rows.forEach((row, index) => this.ids.set(row, prefix + JSON.stringify(row.key ?? index)));
    return rows;
  }

  getTreeItem(row: Row): vscode.TreeItem {
    const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
    return Object.assign(new vscode.TreeItem(row.label), {
      id: this.ids.get(row),
      description: row.description,
      collapsibleState: row.key ? (this.roots?.includes(row) ? Expanded : Collapsed) : None,
      iconPath: row.icon ? new vscode.ThemeIcon(row.icon) : undefined,
      command: row.location ? revealCommand(row.location) : undefined,
      contextValue: row.name ? "node" : undefined,
    });
  }
}

export function registerViews(server: LanguageServer): vscode.Disposable[] {
  const [sources, flow] = [new Rows(server), new Rows(server)];
  const view = vscode.window.createTreeView(SOURCES, { treeDataProvider: sources, showCollapseAll: true });
  flow.roots = [];

  async function filter(by: "path" | "name"): Promise<void> {
    const prompt = `A regular expression for the ${by === "path" ? "file's path" : "node's name"}, or nothing`;
    sources.filters[by] =
      (await vscode.window.showInputBox({ prompt, value: sources.filters[by] })) ?? sources.filters[by];
    const active = Object.entries(sources.filters).filter(([, pattern]) => pattern);
    view.description = active.map(([what, pattern]) => `${what}: ${pattern}`).join(", ");
    sources.refresh();
  }

  async function showFlow({ document, selection: { active } }: vscode.TextEditor): Promise<void> {
    flow.roots = await server.rows("nodeAt", {
      uri: document.uri.toString(),
      line: active.line,
      character: active.character,
    });
    if (!flow.roots.length) {
      void vscode.window.showInformationMessage(
        "No node is known at the cursor. Debug the script, and try an operation.",
      );
      return;
    }
    flow.refresh();
    await vscode.commands.executeCommand("setContext", "tensordbg.hasFlow", true);
    await vscode.commands.executeCommand(`${FLOW}.focus`);
  }

  return [
    view,
    vscode.window.registerTreeDataProvider(FLOW, flow),
    server.onDidChange(() => {
      sources.refresh();
    }),
    vscode.commands.registerCommand("tensordbg.filterByPath", () => filter("path")),
    vscode.commands.registerCommand("tensordbg.filterByName", () => filter("name")),
    vscode.commands.registerTextEditorCommand("tensordbg.showDataFlow", (editor) => void showFlow(editor)),
  ];
}
