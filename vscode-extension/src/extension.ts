import * as vscode from "vscode";

import { addNodeBreakpoint, breakOnNode, toggleLines } from "./breakpoints";
import { configurationProvider, debugFile, followScripts, openRecording } from "./configuration";
import { keepConsoleFocused } from "./console";
import { readInstallation } from "./installation";
import { attachToJob, followProcesses } from "./jobs";
import { LanguageServer } from "./language";
import { registerPanels } from "./panels";
import { goToNode, listNodes } from "./pickers";
import { adapterFactory } from "./server";
import { decorateStops } from "./stops";
import { registerViews } from "./views";

let running: LanguageServer | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const installation = readInstallation(context.extensionPath);
  const server = (running = new LanguageServer(installation));
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider("tensordbg", configurationProvider(installation)),
    vscode.debug.registerDebugAdapterDescriptorFactory("tensordbg", adapterFactory(installation)),
    vscode.commands.registerCommand("tensordbg.debugFile", debugFile),
    vscode.commands.registerCommand("tensordbg.attach", attachToJob),
    vscode.commands.registerCommand("tensordbg.openRecording", openRecording),
    vscode.commands.registerCommand("tensordbg.addNodeBreakpoint", () => addNodeBreakpoint(false)),
    vscode.commands.registerCommand("tensordbg.addConditionalNodeBreakpoint", () => addNodeBreakpoint(true)),
    vscode.commands.registerCommand("tensordbg.breakOnNode", breakOnNode),
    vscode.commands.registerCommand("tensordbg.breakOnNodes", toggleLines),
    vscode.commands.registerCommand("tensordbg.goToNode", goToNode.bind(undefined, server)),
    vscode.commands.registerCommand("tensordbg.listNodes", listNodes.bind(undefined, server)),
    followScripts(),
    followProcesses(),
    ...server.activate(),
    ...registerViews(server),
    ...registerPanels(context.extensionUri),
    ...decorateStops(),
    ...keepConsoleFocused(),
  );
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
