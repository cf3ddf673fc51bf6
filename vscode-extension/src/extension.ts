import * as vscode from "vscode";

import { addNodeBreakpoint } from "./breakpoints";
import { configurationProvider, debugFile } from "./configuration";
import { readInstallation } from "./installation";
import { adapterFactory } from "./server";

export function activate(context: vscode.ExtensionContext): void {
  const installation = readInstallation(context.extensionPath);
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider("tensordbg", configurationProvider(installation)),
    vscode.debug.registerDebugAdapterDescriptorFactory("tensordbg", adapterFactory(installation)),
    vscode.commands.registerCommand("tensordbg.debugFile", debugFile),
    vscode.commands.registerCommand("tensordbg.addNodeBreakpoint", () => addNodeBreakpoint(false)),
    vscode.commands.registerCommand("tensordbg.addConditionalNodeBreakpoint", () => addNodeBreakpoint(true)),
  );
}
