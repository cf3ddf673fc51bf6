import type { PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";

import type { Installation } from "./installation";

let latestScript: vscode.TextDocument | undefined;

/** F5 in a C++ file starts the Python file that was last looked at. */
export function followScripts(): vscode.Disposable {
  function note(editor?: vscode.TextEditor): void {
    if (editor?.document.languageId === "python" && vscode.workspace.getWorkspaceFolder(editor.document.uri)) {
      latestScript = editor.document;
    }
  }
  note(vscode.window.activeTextEditor);
  return vscode.window.onDidChangeActiveTextEditor(note);
}

export function configurationProvider(installation: Installation): vscode.DebugConfigurationProvider {
  return {
    async resolveDebugConfiguration(folder, given) {
      // With no launch.json, F5 gives a configuration that has at most `noDebug`.
      const configuration = given.type ? given : forOpenFile(given);
      const root = folder?.uri.fsPath;
      const ours = { workspaceFolder: root, __opensChildren: true };
      if (configuration?.request !== "launch") {
        return configuration && { ...ours, ...configuration };
      }
      const python = configuration.pythonPath ? undefined : ((await selectedPython(folder)) ?? installation.python);
      // The Debug Console would otherwise open over the terminal that has the script's output.
      const hasTerminal = configuration.console !== "internalConsole" && !configuration.recording;
      const panel = hasTerminal ? { internalConsoleOptions: "neverOpen" } : {};
      return { console: "integratedTerminal", ...panel, cwd: root, ...ours, python, ...configuration };
    },
  };
}

export async function debugFile(uri = vscode.window.activeTextEditor?.document.uri): Promise<void> {
  if (uri) {
    await vscode.debug.startDebugging(vscode.workspace.getWorkspaceFolder(uri), forFile(uri));
  }
}

export async function openRecording(given?: vscode.Uri): Promise<void> {
  const dialog = { title: "Open Recording", canSelectFolders: true, canSelectFiles: false };
  const uri = given ?? (await vscode.window.showOpenDialog(dialog))?.[0];
  if (uri) {
    const folder = vscode.workspace.getWorkspaceFolder(uri) ?? vscode.workspace.workspaceFolders?.[0];
    const name = "tensordbg: Recording";
    await vscode.debug.startDebugging(folder, { type: "tensordbg", request: "launch", name, recording: uri.fsPath });
  }
}

function forFile(uri: vscode.Uri): vscode.DebugConfiguration {
  return { type: "tensordbg", request: "launch", name: "tensordbg: Current File", program: uri.fsPath };
}

function forOpenFile(given: vscode.DebugConfiguration): vscode.DebugConfiguration | undefined {
  const document = (vscode.window.activeTextEditor ?? vscode.window.visibleTextEditors[0])?.document;
  const isNative = ["c", "cpp", "cuda-cpp"].includes(document?.languageId ?? "");
  const script = isNative ? latestScript : document;
  if (script?.languageId !== "python" || script.isUntitled) {
    void vscode.window.showErrorMessage("Open the saved Python file that you want to debug, then press F5.");
    return undefined;
  }
  return { ...given, ...forFile(script.uri) };
}

async function selectedPython(folder: vscode.WorkspaceFolder | undefined): Promise<string | undefined> {
  const api = await vscode.extensions.getExtension<PythonExtension>("ms-python.python")?.activate();
  const environment = await api?.environments.resolveEnvironment(
    api.environments.getActiveEnvironmentPath(folder?.uri),
  );
  return environment?.executable.uri?.fsPath;
}
