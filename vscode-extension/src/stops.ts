import * as vscode from "vscode";

interface Span {
  line: number;
  column: number;
  endLine: number;
  endColumn: number;
}

const inlineValues: vscode.InlineValuesProvider = {
  async provideInlineValues(document, viewport, { frameId }) {
    const lines = { first: viewport.start.line + 1, last: viewport.end.line + 1 };
    const reply = await ask<{ values: { line: number; text: string }[] }>("inlineValues", document, {
      frameId,
      ...lines,
    });
    return reply?.values.map(({ line, text }) => new vscode.InlineValueText(document.lineAt(line - 1).range, text));
  },
};

/** Shows the run's values on their lines, and highlights the selected node's expression. */
export function decorateStops(): vscode.Disposable[] {
  const highlight = vscode.window.createTextEditorDecorationType({
    backgroundColor: new vscode.ThemeColor("editor.findMatchHighlightBackground"),
    borderRadius: "2px",
  });
  let provider: vscode.Disposable | undefined;

  async function decorate(): Promise<void> {
    const frame = vscode.debug.activeStackItem;
    for (const editor of vscode.window.visibleTextEditors) {
      const isStopped = frame instanceof vscode.DebugStackFrame && editor.document.uri.scheme === "file";
      const reply = isStopped
        ? await ask<{ span: Span | null }>("nodeSpan", editor.document, { frameId: frame.frameId })
        : undefined;
      const spans = reply?.span ? [reply.span] : [];
      if (frame === vscode.debug.activeStackItem) {
        editor.setDecorations(
          highlight,
          spans.map((s) => new vscode.Range(s.line - 1, s.column - 1, s.endLine - 1, s.endColumn - 1)),
        );
      }
    }
  }

  return [
    vscode.Disposable.from(highlight),
    vscode.debug.onDidChangeActiveStackItem(decorate),
    vscode.window.onDidChangeVisibleTextEditors(decorate),
    // Any provider switches off VS Code's own inline values, so other debuggers should not meet ours.
    vscode.debug.onDidChangeActiveDebugSession((session) => {
      provider?.dispose();
      provider =
        session?.type === "tensordbg"
          ? vscode.languages.registerInlineValuesProvider("python", inlineValues)
          : undefined;
      void decorate();
    }),
  ];
}

/** Undefined if the script has gone on meanwhile. */
async function ask<Reply>(request: string, document: vscode.TextDocument, rest: object): Promise<Reply | undefined> {
  const session = vscode.debug.activeDebugSession;
  const file = { path: document.uri.fsPath, text: document.getText() };
  try {
    return session?.type === "tensordbg"
      ? ((await session.customRequest(request, { ...file, ...rest })) as Reply)
      : undefined;
  } catch {
    return undefined;
  }
}
