import * as vscode from "vscode";

/** A session for each process of a job, named by its rank. */
export function followProcesses(): vscode.Disposable {
  return vscode.debug.onDidReceiveDebugSessionCustomEvent(({ session, event, body }) => {
    if (session.type !== "tensordbg") {
      return;
    }
    if (event === "tensordbgChild") {
      void vscode.debug.startDebugging(session.workspaceFolder, body as vscode.DebugConfiguration, {
        parentSession: session,
        lifecycleManagedByParent: true,
        consoleMode: vscode.DebugConsoleMode.MergeWithParent,
        suppressSaveBeforeStart: true,
      });
    } else if (event === "tensordbgRank") {
      const rank = `rank ${String((body as { rank: number }).rank)}`;
      session.name = session.parentSession ? rank : `${session.configuration.name}, ${rank}`;
    }
  });
}

/** With a file that `tensordbg run --listen` has written. It never goes into launch.json, which may be shared. */
export async function attachToJob(): Promise<void> {
  const found = await vscode.workspace.findFiles("**/.tensordbg/attach-*.json", null, 100);
  const items = found.map((uri) => ({ label: vscode.workspace.asRelativePath(uri), uri }));
  const title = "The attach configuration that tensordbg run --listen wrote";
  const picked = items.length > 1 ? (await vscode.window.showQuickPick(items, { title }))?.uri : found[0];
  const uri = found.length ? picked : (await vscode.window.showOpenDialog({ title, filters: { JSON: ["json"] } }))?.[0];
  if (!uri) {
    return;
  }
  const text = new TextDecoder().decode(await vscode.workspace.fs.readFile(uri));
  // Only these keys: others could name a task or a program to run.
  const { name, connect, token, pathMappings } = JSON.parse(text) as vscode.DebugConfiguration;
  const folder = vscode.workspace.getWorkspaceFolder(uri) ?? vscode.workspace.workspaceFolders?.[0];
  const given = { connect: connect as unknown, token: token as unknown, pathMappings: pathMappings as unknown };
  await vscode.debug.startDebugging(folder, { type: "tensordbg", request: "attach", name, ...given });
}
