import * as vscode from "vscode";

import { toggleNode } from "./breakpoints";
import { activeSession, Panel } from "./panel";
import { hoverLinks, type Subject, subjectOf } from "./subjects";

interface Site {
  path: string;
  line: number;
  column: number;
  endLine: number;
  endColumn: number;
}

interface Message {
  type: string;
  event?: string;
  command?: string;
  seq: number;
  request_seq?: number;
  arguments?: { context?: string };
}

/** The tensor viewer, the graph and training health: opening them, and telling them what has changed. */
export function registerPanels(home: vscode.Uri): vscode.Disposable[] {
  const only = (kind: string): Panel | undefined => [...Panel.open].find((each) => each.kind === kind);

  function viewTensor(subject: Subject): void {
    const title = (text: string): string => text.replaceAll("`", "").slice(-40);
    const panel: Panel = new Panel(home, "tensor", title(subject.expression), {
      subject: () => subject,
      rename: (given: Subject) => (panel.view.title = title(given.expression)),
      pin,
      async save() {
        const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
        const defaultUri = folder && vscode.Uri.joinPath(folder, `${panel.view.title.replace(/\W+/g, "_")}.npy`);
        const file = await vscode.window.showSaveDialog({ defaultUri, filters: { NumPy: ["npy"] } });
        return file && panel.request({ action: "save", arguments: { path: file.fsPath } });
      },
    });
  }

  function showGraph(): void {
    (only("graph") ?? new Panel(home, "graph", "Graph", { reveal, toggleNode, viewTensor, run })).view.reveal();
  }

  function showHealth(): Panel {
    const panel = only("health");
    panel?.view.reveal();
    return panel ?? new Panel(home, "health", "Training Health", {});
  }

  async function pin({ expression }: Subject): Promise<void> {
    const { problem } = (await showHealth().request({ action: "pin", expression })) as { problem?: string };
    if (problem) {
      // There `[a](b)` would become a link.
      void vscode.window.showWarningMessage(problem.replaceAll("](", "] ("));
    }
  }

  const withSubject =
    (use: (subject: Subject) => unknown) =>
    async (...given: unknown[]): Promise<void> => {
      const subject = await subjectOf(given);
      if (subject) {
        await use(subject);
      }
    };

  return [
    vscode.commands.registerCommand("tensordbg.viewTensor", withSubject(viewTensor)),
    vscode.commands.registerCommand("tensordbg.pinTensor", withSubject(pin)),
    vscode.commands.registerCommand("tensordbg.showGraph", showGraph),
    vscode.commands.registerCommand("tensordbg.showHealth", () => void showHealth()),
    vscode.languages.registerHoverProvider("python", hoverLinks),
    vscode.debug.onDidChangeActiveStackItem(refreshAll),
    vscode.debug.onDidChangeActiveDebugSession(refreshAll),
    vscode.debug.onDidReceiveDebugSessionCustomEvent(({ session, event, body }) => {
      if (session.type === "tensordbg" && event === "finalHealth") {
        only("health")?.tell(event, body);
      }
    }),
    vscode.debug.registerDebugAdapterTrackerFactory("tensordbg", {
      createDebugAdapterTracker: (session) =>
        tracker(() => {
          only("health")?.tell("started");
          void only("health")?.request({ action: "read" }, session);
        }),
    }),
  ];
}

function refreshAll(): void {
  for (const panel of Panel.open) {
    panel.refresh();
  }
}

/** The console can change a tensor or a breakpoint in the middle of a stop. */
function tracker(beforeScript: () => void): vscode.DebugAdapterTracker {
  const changing = new Set<number>();
  return {
    onWillReceiveMessage({ seq, command = "", arguments: given }: Message) {
      if (/^set(Variable|Expression|(Function)?Breakpoints)$/.test(command) || given?.context === "repl") {
        changing.add(seq);
      }
    },
    onDidSendMessage({ event, request_seq = -1 }: Message) {
      if (event === "initialized") {
        beforeScript();
      } else if (changing.delete(request_seq)) {
        refreshAll();
      }
    },
  };
}

async function reveal({ path, line, column, endLine, endColumn }: Site): Promise<void> {
  const selection = new vscode.Range(line - 1, column - 1, endLine - 1, endColumn - 1);
  const viewColumn = vscode.window.visibleTextEditors[0]?.viewColumn ?? vscode.ViewColumn.Beside;
  await vscode.window.showTextDocument(vscode.Uri.file(path), { selection, viewColumn, preserveFocus: true });
}

async function run(): Promise<void> {
  const { frameId } = vscode.debug.activeStackItem as vscode.DebugStackFrame;
  await activeSession()?.customRequest("evaluate", { expression: ":run", context: "repl", frameId });
}
