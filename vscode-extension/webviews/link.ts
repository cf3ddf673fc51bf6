/** The way to the extension, and through it to the adapter. */

export interface Problem {
  problem: string;
  /** The script is not stopped, so what is on screen is from the last stop. */
  isAway?: boolean;
  needsRun?: boolean;
}

const editor = acquireVsCodeApi();
const waiting = new Map<number, (reply: unknown) => void>();
const listeners = new Map<string, (body: never) => unknown>();
let count = 0;

window.addEventListener("message", ({ data }: MessageEvent<Record<string, never>>) => {
  const { id = 0, reply, event = "", body } = data;
  waiting.get(id)?.(reply);
  waiting.delete(id);
  listeners.get(event)?.(body as never);
});

export function call<Reply>(action: string, given: object = {}): Promise<Reply> {
  return new Promise((resolve) => {
    waiting.set(++count, resolve as (reply: unknown) => void);
    editor.postMessage({ id: count, action, given });
  });
}

export function request<Reply>(action: string, given: object = {}, more: object = {}): Promise<Reply | Problem> {
  return call("request", { action, arguments: given, ...more });
}

export function isProblem(reply: object): reply is Problem {
  return "problem" in reply;
}

export function on(event: string, listener: (body: never) => unknown): void {
  listeners.set(event, listener);
}

/** However often it is asked for while it runs, the work is then done just once more. */
export function coalesced(work: () => Promise<void>): () => void {
  let asked = 0;
  async function catchUp(): Promise<void> {
    try {
      for (let done = 0; done < asked;) {
        done = asked;
        await work();
      }
    } finally {
      asked = 0;
    }
  }
  return () => {
    if (++asked === 1) {
      void catchUp();
    }
  };
}
