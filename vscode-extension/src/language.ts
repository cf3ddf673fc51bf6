import * as vscode from "vscode";
import {
  CallHierarchyPrepareRequest,
  DidChangeConfigurationNotification,
  type DynamicFeature,
  type InitializeParams,
  LanguageClient,
  type Location,
  RevealOutputChannelOn,
  State,
  type StaticFeature,
} from "vscode-languageclient/node";

import type { Installation } from "./installation";
import { serverCommand } from "./server";

/** A file, a line or a node, as the server lists it. */
export interface Row {
  label: string;
  description?: string;
  icon?: string;
  /** Asks for its children. */
  key?: unknown[] | null;
  location?: Location | null;
  /** A node's, for a breakpoint. */
  name?: string | null;
}

class Client extends LanguageClient {
  /** Tells the server that we have the commands of its code lenses. */
  protected override fillInitializeParams(parameters: InitializeParams): void {
    super.fillInitializeParams(parameters);
    parameters.capabilities.experimental = { tensordbg: true };
  }

  /** VS Code asks only the best-matching provider for a call hierarchy, and that should be Python's own. */
  override registerFeature(feature: StaticFeature | DynamicFeature<unknown>): void {
    if ("registrationType" in feature && feature.registrationType.method === CallHierarchyPrepareRequest.method) {
      const initialize = feature.initialize.bind(feature);
      feature.initialize = (capabilities) => {
        initialize(capabilities, ["*"]);
      };
    }
    super.registerFeature(feature);
  }
}

export class LanguageServer {
  private readonly changes = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changes.event;
  private client: Client | undefined;
  private turn = Promise.resolve();
  private readonly sessions = new Set<string>();

  constructor(private readonly installation: Installation) {}

  activate(): vscode.Disposable[] {
    this.start();
    return [
      vscode.debug.onDidStartDebugSession((session) => {
        if (session.type === "tensordbg") {
          this.sessions.add(session.id);
          this.start();
          this.sendSettings();
        }
      }),
      vscode.debug.onDidTerminateDebugSession((session) => {
        if (this.sessions.delete(session.id)) {
          this.sendSettings();
        }
      }),
      vscode.workspace.onDidChangeConfiguration((change) => {
        if (change.affectsConfiguration("tensordbg.path")) {
          void this.stop();
          this.start();
        } else if (change.affectsConfiguration("tensordbg")) {
          this.sendSettings();
        }
      }),
    ];
  }

  async rows(request: string, parameters: object): Promise<Row[]> {
    await this.turn;
    return this.client?.state === State.Running ? this.client.sendRequest(`tensordbg/${request}`, parameters) : [];
  }

  stop(): Promise<void> {
    return this.inTurn(async () => {
      const client = this.client;
      this.client = undefined;
      await client?.dispose();
    });
  }

  /** If the server is missing, F5 says so. Merely opening a Python file should not. */
  private start(): void {
    void this.inTurn(async () => {
      if (this.client) {
        return;
      }
      const [command, ...options] = await serverCommand(this.installation, vscode.workspace.workspaceFolders?.[0]);
      this.client = new Client(
        "tensordbg",
        { command, args: [...options, "lsp"] },
        {
          documentSelector: [{ scheme: "file", language: "python" }],
          initializationOptions: () => this.settings(),
          revealOutputChannelOn: RevealOutputChannelOn.Never,
        },
      );
      this.client.onNotification("tensordbg/changed", ({ hasNodes }: { hasNodes: boolean }) => {
        void vscode.commands.executeCommand("setContext", "tensordbg.hasNodes", hasNodes);
        this.changes.fire();
      });
      await this.client.start();
    });
  }

  private sendSettings(): void {
    void this.inTurn(async () => {
      await this.client?.sendNotification(DidChangeConfigurationNotification.type, { settings: this.settings() });
    });
  }

  private settings(): object {
    const configured = vscode.workspace.getConfiguration("tensordbg");
    const [hints, codeLens] = [configured.get<string>("hints"), configured.get<boolean>("codeLens")];
    return { tensordbg: { hints, codeLens, isDebugging: this.sessions.size > 0 } };
  }

  private inTurn(work: () => Promise<void>): Promise<void> {
    this.turn = this.turn.then(work).catch((error: unknown) => {
      console.warn(error);
    });
    return this.turn;
  }
}

export function revealCommand({ uri, range: { start, end } }: Location): vscode.Command {
  const selection = new vscode.Range(start.line, start.character, end.line, end.character);
  return { title: "Go to Source", command: "vscode.open", arguments: [vscode.Uri.parse(uri), { selection }] };
}
