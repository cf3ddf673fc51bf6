import * as vscode from "vscode";

/** A stop gives the editor the focus. After a command such as `run`, the next one would be typed into the script. */
export function keepConsoleFocused(): vscode.Disposable[] {
  let isWanted = false;
  return [
    vscode.debug.onDidReceiveDebugSessionCustomEvent(({ session, event }) => {
      isWanted ||= session.type === "tensordbg" && event === "movedByCommand";
    }),
    vscode.debug.onDidTerminateDebugSession(() => {
      isWanted = false;
    }),
    vscode.debug.onDidChangeActiveStackItem((item) => {
      if (isWanted && item instanceof vscode.DebugStackFrame) {
        isWanted = false;
        void vscode.commands.executeCommand("workbench.panel.repl.view.focus");
      }
    }),
  ];
}
