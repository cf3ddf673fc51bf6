import * as vscode from "vscode";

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
