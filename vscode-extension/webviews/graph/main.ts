import "../common.css";
import "./style.css";

import { button, checkbox, clamp, draggable, html, shortcuts, statusLine } from "../dom";
import { call, coalesced, isProblem, on, type Problem, request } from "../link";
import { draw, type Drawing } from "./drawing";
import { type Arrow, type Box, layOut } from "./layout";

interface Graph {
  title: string;
  notes: string[];
  opened: string[];
  revealed: string | null;
  boxes: Box[];
  arrows: Arrow[];
}

// At first it shrinks to fit, but no further than its text can be read.
const SMALLEST_AT_FIRST = 0.8;
const hidden = new Set<string>();
/** Undefined until the user has folded or opened something. */
let opened: Set<string> | undefined;
let [lastOpened, reveal, selected, zoom] = [[] as string[], "", "", 0];
let drawing: Drawing | undefined;

const [title, notes, status] = [html("span", { class: "dim" }), html("div", { class: "notes" }), statusLine()];
const canvas = html("main", { class: "fades", tabindex: 0, "aria-label": "Graph" });
const [details, results] = [html("div", { class: "bar details" }), html("div", { class: "results" })];
const query = html("input", { class: "wide", "aria-label": "Search", placeholder: "search nodes" });
const ask = <Reply>(action: string, given: object) => request<Reply>(action, given, { hidden: [...hidden] });

const refresh = coalesced(async () => {
  const wanted = { opened: opened && [...opened], reveal };
  reveal = "";
  const graph = await ask<Graph>("draw", wanted);
  if (isProblem(graph)) {
    fail(graph);
    return;
  }
  const layout = await layOut(graph.boxes, graph.arrows);
  const [hadFocus, before] = [canvas.contains(document.activeElement), placeOf(selected)];
  [drawing, lastOpened] = [draw(graph.boxes, graph.arrows, layout), graph.opened];
  opened = graph.revealed ? new Set(graph.opened) : opened;
  [title.textContent, notes.textContent, status.textContent] = [graph.title, graph.notes.join(" "), ""];
  document.body.classList.remove("stale");
  for (const { box, element } of drawing.boxes.values()) {
    element.addEventListener("click", () => {
      select(box.id, true);
      activate();
    });
  }
  canvas.replaceChildren(drawing.element);
  setZoom(zoom);
  // What was clicked stays under the pointer.
  const after = placeOf(selected);
  canvas.scrollBy(before && after ? { left: after.x - before.x, top: after.y - before.y } : {});
  select(graph.revealed ?? selected, hadFocus || Boolean(graph.revealed), graph.revealed ? "center" : undefined);
});

function fail({ problem, isAway, needsRun }: Problem): void {
  const offer = needsRun
    ? [" ", button("Run a Step", "Go on to the end of the next run, and keep its tensors", () => call("run"))]
    : [];
  status.replaceChildren(problem, ...offer);
  document.body.classList.toggle("stale", Boolean(isAway));
  if (!isAway) {
    drawing = undefined;
    [canvas, details, title, notes].forEach((each) => each.replaceChildren());
  }
}

function placeOf(id: string): DOMRect | undefined {
  return drawing?.boxes.get(id)?.element.getBoundingClientRect();
}

function fitting(): number {
  return Math.min(
    (canvas.clientWidth - 4) / (drawing?.width ?? 1),
    (canvas.clientHeight - 4) / (drawing?.height ?? 1),
    1,
  );
}

/** With 0, as at first. */
function setZoom(wanted: number): void {
  zoom = wanted && clamp(wanted, 0.05, 3);
  const scale = zoom || Math.max(fitting(), SMALLEST_AT_FIRST);
  drawing?.element.setAttribute("width", String(drawing.width * scale));
  drawing?.element.setAttribute("height", String(drawing.height * scale));
}

function zoomBy(factor: number): void {
  const { scrollLeft, scrollTop, clientWidth, clientHeight, scrollWidth, scrollHeight } = canvas;
  setZoom((zoom || Math.max(fitting(), SMALLEST_AT_FIRST)) * factor);
  canvas.scrollTo(
    ((scrollLeft + clientWidth / 2) / scrollWidth) * canvas.scrollWidth - clientWidth / 2,
    ((scrollTop + clientHeight / 2) / scrollHeight) * canvas.scrollHeight - clientHeight / 2,
  );
}

function select(id: string, takesFocus: boolean, scroll?: ScrollLogicalPosition): void {
  drawing?.boxes.get(selected)?.element.removeAttribute("aria-selected");
  const { box, element } = drawing?.boxes.get((selected = id)) ?? {};
  element?.setAttribute("aria-selected", "true");
  if (takesFocus) {
    (element ?? canvas).focus({ preventScroll: true });
  }
  if (scroll) {
    element?.querySelector("text")?.scrollIntoView({ block: scroll, inline: scroll });
  }
  details.replaceChildren(
    ...(box?.name
      ? detailsOf(box)
      : [html("span", { class: "dim" }, "Click a scope to open it, or a node for its source.")]),
  );
}

function detailsOf({ name, site, outputs = [], hasRun }: Box): HTMLElement[] {
  return [
    html("span", { class: "code" }, name),
    ...(site ? [button(site.text, "Go to the source (Enter)", () => call("reveal", site))] : []),
    ...(hasRun ? outputs.slice(0, 8) : []).map((each) =>
      button(`View ${each.spec}`, "Open the tensor (V)", () => call("viewTensor", each)),
    ),
    button("Breakpoint", "Set or remove a breakpoint (B)", () => call("toggleNode", { name })),
  ];
}

function chosen(): Box | undefined {
  return drawing?.boxes.get(selected)?.box;
}

function activate(): void {
  const box = chosen();
  if (box?.children) {
    opened ??= new Set(lastOpened);
    if (!opened.delete(box.id)) {
      opened.add(box.id);
    }
    refresh();
  } else if (box?.site) {
    void call("reveal", box.site);
  }
}

function step(by: number): void {
  const ids = [...(drawing?.boxes.keys() ?? [])];
  select(ids[clamp(ids.indexOf(selected) + by, 0, ids.length - 1)] ?? "", true, "nearest");
}

function show(id: string): void {
  reveal = id;
  results.replaceChildren();
  refresh();
}

const search = coalesced(async () => {
  const reply =
    query.value.trim() &&
    (await ask<{ found: { id: string; name: string }[]; count: number }>("search", { text: query.value }));
  const { found = [], count = -1 } = reply && !isProblem(reply) ? reply : {};
  const rest = count > found.length ? `and ${String(count - found.length)} more` : count ? "" : "No node matches.";
  results.replaceChildren(
    ...found.map(({ id, name }) => button(name, name, show.bind(undefined, id))),
    ...(rest ? [html("div", { class: "dim" }, rest)] : []),
  );
});
query.addEventListener("input", search);
query.addEventListener("keydown", ({ key }) => {
  const first = results.querySelector("button");
  const acts: Record<string, () => void> = {
    Enter: () => first?.click(),
    ArrowDown: () => first?.focus(),
    Escape: () => results.replaceChildren(),
  };
  acts[key]?.();
});

const pass = (text: string, name: string): HTMLElement =>
  checkbox(text, !hidden.has(name), (isOn) => {
    hidden[isOn ? "delete" : "add"](name);
    refresh();
  });

document.body.append(
  html(
    "div",
    { class: "bar" },
    query,
    pass("Gradients", "backward"),
    pass("Optimizer", "update"),
    button("Current", "Show the current node (C)", show.bind(undefined, "current")),
    button("Fit", "Show all of it (0). Zoom with + and -.", () => setZoom(fitting())),
  ),
  html("div", { class: "anchor" }, results),
  title,
  status,
  notes,
  canvas,
  details,
);
draggable(canvas, (x, y) => canvas.scrollBy(-x, -y));
canvas.addEventListener("wheel", (event) => {
  if (event.ctrlKey) {
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2);
  }
});
shortcuts(canvas, {
  ArrowDown: step.bind(undefined, 1),
  ArrowUp: step.bind(undefined, -1),
  ArrowRight: () => chosen()?.children?.length === 0 && activate(),
  ArrowLeft: () => chosen()?.children?.length && activate(),
  Enter: activate,
  b: () => chosen()?.name && call("toggleNode", chosen()),
  v: () => chosen()?.outputs?.[0] && call("viewTensor", chosen()?.outputs?.[0]),
});
shortcuts(document.body, {
  "/": () => query.focus(),
  c: show.bind(undefined, "current"),
  "+": zoomBy.bind(undefined, 1.25),
  "=": zoomBy.bind(undefined, 1.25),
  "-": zoomBy.bind(undefined, 0.8),
  "0": () => setZoom(fitting()),
});

on("stopped", refresh);
on("running", () => fail({ problem: "The script is running. The graph shows at a stop.", isAway: true }));
on("ended", () => fail({ problem: "No script is being debugged.", isAway: true }));
canvas.focus();
void call("ready");
