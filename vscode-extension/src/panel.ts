import { randomUUID } from "node:crypto";

import * as vscode from "vscode";

export type Kind = "tensor" | "graph" | "health";
export type Fields = Record<string, unknown>;
/** What a webview may ask of the editor, besides its request to the adapter. */
export type Actions = Record<string, (given: never) => unknown>;

const RUNNING = "The script is running.";

export function activeSession(): vscode.DebugSession | undefined {
  const session = vscode.debug.activeDebugSession;
  return session?.type === "tensordbg" ? session : undefined;
}

function activeFrame(): number | undefined {
  const item = vscode.debug.activeStackItem;
  return item instanceof vscode.DebugStackFrame && item.session === activeSession() ? item.frameId : undefined;
}

/** A webview that follows the selected frame of whichever tensordbg session is active. */
export class Panel {
  static readonly open = new Set<Panel>();
  private static count = 0;
  private readonly number = ++Panel.count;
  readonly view: vscode.WebviewPanel;

  constructor(
    home: vscode.Uri,
    readonly kind: Kind,
    title: string,
    private readonly actions: Actions,
  ) {
    const files = vscode.Uri.joinPath(home, "dist");
    const neighbour = [...Panel.open].find((each) => each.view.viewColumn)?.view.viewColumn;
    // Before the script runs, F5 has to find it in the active editor.
    const place = { viewColumn: neighbour ?? vscode.ViewColumn.Beside, preserveFocus: !activeSession() };
    this.view = vscode.window.createWebviewPanel(`tensordbg.${kind}`, title, place, {
      enableScripts: true,
      retainContextWhenHidden: true,
      localResourceRoots: [files],
    });
    const { webview } = this.view;
    const [nonce, address] = [randomUUID(), webview.asWebviewUri(files).toString()];
    webview.html = `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; style-src ${webview.cspSource}; script-src 'nonce-${nonce}'">
      <link rel="stylesheet" href="${address}/${kind}.css"></head>
      <body><script nonce="${nonce}" src="${address}/${kind}.js"></script></body></html>`;
    webview.onDidReceiveMessage((message: { id: number; action: string; given: Fields }) => this.answer(message));
    let wasVisible = true;
    this.view.onDidChangeViewState(({ webviewPanel: { visible } }) => {
      if (visible && !wasVisible) {
        this.refresh();
      }
      wasVisible = visible;
    });
    this.view.onDidDispose(() => {
      Panel.open.delete(this);
      if (kind !== "graph") {
        void this.request({ action: "close" });
      }
    });
    Panel.open.add(this);
  }

  /** A hidden panel catches up when it shows again. */
  refresh(): void {
    if (this.view.visible) {
      this.tell(activeFrame() ? "stopped" : activeSession() ? "running" : "ended");
    }
  }

  tell(event: string, body?: unknown): void {
    void this.view.webview.postMessage({ event, body });
  }

  async request(given: Fields, session = activeSession()): Promise<unknown> {
    const frameId = activeFrame();
    if (!session) {
      return { problem: "No script is being debugged.", isAway: true };
    }
    if (!frameId && !["read", "unpin", "close"].includes(given.action as string)) {
      return { problem: RUNNING, isAway: true };
    }
    try {
      return (await session.customRequest(`${this.kind}View`, { ...given, panel: this.number, frameId })) as unknown;
    } catch (error) {
      const { message } = error as Error;
      const isAway = /not stopped|earlier stop|has exited/.test(message) || session !== activeSession();
      return { problem: isAway ? RUNNING : message, isAway };
    }
  }

  private async answer({ id, action, given }: { id: number; action: string; given: Fields }): Promise<void> {
    const actions: Actions = { ...this.actions, request: this.request.bind(this), ready: this.refresh.bind(this) };
    const reply = await actions[action]?.(given as never);
    if (Panel.open.has(this)) {
      void this.view.webview.postMessage({ id, reply });
    }
  }
}
