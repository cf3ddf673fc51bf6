import * as vscode from "vscode";

import type { Row } from "./language";

// Always true. A node word makes a line's breakpoint stop at its result, in eager code too.
const AT_NODE = "$node";

/** A node breakpoint is a function breakpoint whose name the adapter matches against nodes. */
export async function addNodeBreakpoint(askForCondition: boolean): Promise<void> {
  const name = await vscode.window.showInputBox({
    title: "Node breakpoint",
    prompt: "A node's name, a glob, or op:TYPE",
    placeHolder: "y_hat, gradients/*softmax* or op:MatMul",
  });
  if (!name?.trim()) {
    return;
  }
  const condition = askForCondition
    ? await vscode.window.showInputBox({
        title: `Stop at ${name} when`,
        prompt: "A Python expression, which can use out, inputs, node and run",
        placeHolder: "np.isnan(out).any()",
      })
    : "";
  if (condition !== undefined) {
    vscode.debug.addBreakpoints([new vscode.FunctionBreakpoint(name.trim(), true, condition || undefined)]);
  }
}

export function breakOnNode({ name }: Row): void {
  if (name) {
    vscode.debug.addBreakpoints([new vscode.FunctionBreakpoint(name)]);
  }
}

/** Puts a breakpoint on the result of each line, or takes them away if they are all there. */
export function toggleLines(file: string, lines: number[]): void {
  const uri = vscode.Uri.parse(file);
  const ours = vscode.debug.breakpoints.filter(
    (point): point is vscode.SourceBreakpoint =>
      point instanceof vscode.SourceBreakpoint &&
      point.condition === AT_NODE &&
      point.location.uri.toString() === uri.toString() &&
      lines.includes(point.location.range.start.line + 1),
  );
  const missing = lines.filter((line) => !ours.some((point) => point.location.range.start.line + 1 === line));
  vscode.debug.removeBreakpoints(missing.length ? [] : ours);
  vscode.debug.addBreakpoints(
    missing.map(
      (line) => new vscode.SourceBreakpoint(new vscode.Location(uri, new vscode.Position(line - 1, 0)), true, AT_NODE),
    ),
  );
}

export function toggleNode({ name }: { name: string }): void {
  const existing = vscode.debug.breakpoints.filter(
    (point) => point instanceof vscode.FunctionBreakpoint && point.functionName === name,
  );
  vscode.debug.removeBreakpoints(existing);
  vscode.debug.addBreakpoints(existing.length ? [] : [new vscode.FunctionBreakpoint(name)]);
}
