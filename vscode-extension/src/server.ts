import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";

import { expanded, type Installation } from "./installation";

type Command = [executable: string, ...arguments: string[]];

export function adapterFactory(installation: Installation): vscode.DebugAdapterDescriptorFactory {
  return {
    async createDebugAdapterDescriptor(session) {
      const [executable, ...options] = await serverCommand(installation, session.workspaceFolder);
      return new vscode.DebugAdapterExecutable(executable, [...options, "dap"]);
    },
  };
}

/** Rejects with advice if the server does not run. */
export function serverCommand(
  installation: Installation,
  folder: vscode.WorkspaceFolder | undefined,
): Promise<Command> {
  const configured = vscode.workspace.getConfiguration("tensordbg", folder).get<string>("path");
  if (configured) {
    return checked([expanded(configured, folder?.uri.fsPath)]);
  }
  // -P keeps the working directory's modules out of the server.
  return checked(installation.server ? [installation.server, "-P", "-m", "tensordbg"] : ["tensordbg"]);
}

async function checked(command: Command): Promise<Command> {
  const [executable, ...options] = command;
  try {
    await promisify(execFile)(executable, [...options, "--version"], { timeout: 30_000 });
    return command;
  } catch (error) {
    const cause = (error as Error).message.trim().split("\n").at(-1) ?? "";
    throw new Error(
      `The tensordbg server could not start (${cause}). Install it with "pip install ." in a clone of ` +
        `tensordbg, then run "tensordbg install-extension". Or put its path in the setting tensordbg.path.`,
      { cause: error },
    );
  }
}
