import * as vscode from "vscode";

import { activeSession } from "./panel";

/** A tensor to look at. With a position in the source, its names mean what they do there. */
export interface Subject {
  expression: string;
  source?: { path: string };
  line?: number;
  column?: number;
  /** Of a variable that has no expression. It holds for one stop. */
  reference?: number;
}

interface Variable {
  name: string;
  evaluateName?: string;
  variablesReference: number;
}

/** From the arguments that a menu, a link or the palette gives its command. */
export async function subjectOf([first, second]: unknown[]): Promise<Subject | undefined> {
  const { variable, expression } = (first ?? {}) as { variable?: Variable; expression?: string };
  const frame = (second as { frameName?: string } | undefined)?.frameName;
  const editor = vscode.window.activeTextEditor;
  if (variable) {
    const { name, evaluateName, variablesReference } = variable;
    return evaluateName ? { expression: evaluateName } : { expression: name, reference: variablesReference };
  }
  if (expression) {
    return first as Subject;
  }
  if (frame) {
    return { expression: `\`${frame.replace(/^(forward:|←|→) /, "").split(" (")[0] ?? ""}\`` };
  }
  const here = editor && subjectAt(editor.document, editor.selection);
  if (here && first instanceof vscode.Uri) {
    return here;
  }
  const prompt = "An expression, or a tensor's name in backticks";
  const typed = (await vscode.window.showInputBox({ prompt, value: here?.expression }))?.trim();
  return typed ? (typed === here?.expression ? here : { expression: typed }) : undefined;
}

/** No extension can add to the debugger's own hover. At a stop, this one shows while Alt is held. */
export const hoverLinks: vscode.HoverProvider = {
  async provideHover(document, position) {
    const [subject, frame] = [subjectAt(document, new vscode.Range(position, position)), vscode.debug.activeStackItem];
    if (!subject || !(frame instanceof vscode.DebugStackFrame)) {
      return undefined;
    }
    const asked = activeSession()?.customRequest("evaluate", { ...subject, frameId: frame.frameId, context: "hover" });
    const result = await asked?.then(
      (reply: { result: string }) => reply.result,
      () => "",
    );
    if (!/^\w+\[[\d,]*\] /.test(result ?? "")) {
      return undefined;
    }
    const given = encodeURIComponent(JSON.stringify([subject])).replace(/[()]/g, (c) => (c === "(" ? "%28" : "%29"));
    const links = new vscode.MarkdownString(
      `[View Tensor](command:tensordbg.viewTensor?${given}) · [Plot over Runs](command:tensordbg.pinTensor?${given})`,
    );
    links.isTrusted = { enabledCommands: ["tensordbg.viewTensor", "tensordbg.pinTensor"] };
    return new vscode.Hover(links);
  },
};

/** The selection, or else the name at the cursor with the attributes that lead to it. */
function subjectAt(document: vscode.TextDocument, range: vscode.Range): Subject | undefined {
  const word = range.isEmpty ? document.getWordRangeAtPosition(range.start, /[\p{L}\p{N}_]+/u) : range;
  if (!word?.isSingleLine) {
    return undefined;
  }
  const before = document.lineAt(word.start).text.slice(0, word.start.character);
  const owners = range.isEmpty ? (/([\p{L}_][\p{L}\p{N}_]*\.)*$/u.exec(before.slice(-200))?.[0] ?? "") : "";
  return {
    expression: owners + document.getText(word),
    source: { path: document.uri.fsPath },
    line: word.start.line + 1,
    column: word.start.character - owners.length + 1,
  };
}
