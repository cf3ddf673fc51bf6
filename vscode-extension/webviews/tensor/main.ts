import "../common.css";
import "./style.css";

import { button, checkbox, clamp, field, html, shortcuts, statusLine } from "../dom";
import { call, coalesced, isProblem, on, type Problem, request } from "../link";
import { Axes, type Axis } from "./axes";
import { Grid } from "./grid";
import { HeatMap } from "./heat";
import { Histogram } from "./histogram";
import { Images } from "./images";
import type { Cell, Shared } from "./shared";

interface Shown {
  summary: string;
  notes: string[];
  rows: number;
  columns: number;
  hasNumbers: boolean;
  axes: Axis[];
}

type Found = Cell & { text: string };

const settings = { index: "", ranges: "", difference: false };
let subject: { expression: string; reference?: number } = { expression: "" };
const [summary, notes] = [html("div", { class: "summary code fades" }), html("div", { class: "notes" })];
const [status, readout] = [statusLine(), html("div", { class: "readout code fades", role: "status" })];

const shared: Shared = {
  isShown: false,
  rows: 1,
  columns: 1,
  cursor: { row: 0, column: 0 },
  select({ row, column }) {
    shared.cursor = { row: clamp(row, 0, shared.rows - 1), column: clamp(column, 0, shared.columns - 1) };
    heat.follow(shared.cursor);
    grid.follow(shared.cursor);
    describeCursor();
  },
  say: (text) => (status.textContent = text),
};
const [heat, grid, images, histogram] = [
  new HeatMap(shared),
  new Grid(shared),
  new Images(shared),
  new Histogram(shared),
];

const describeCursor = coalesced(async () => {
  const reply = await request<Found>("cell", shared.cursor);
  readout.textContent = isProblem(reply) ? "" : reply.text;
});

const show = coalesced(async () => {
  const reply = await request<Shown>("show", { ...settings, roles: axes.roles }, { subject });
  shared.isShown = !isProblem(reply);
  if (isProblem(reply)) {
    fail(reply);
    return;
  }
  [shared.rows, shared.columns] = [reply.rows, reply.columns];
  const unfollowed = subject.reference ? ["It has no expression, so it is not followed to the next stop."] : [];
  [summary.textContent, notes.textContent] = [reply.summary, [...reply.notes, ...unfollowed].join(" ")];
  [document.body.dataset.state, heat.element.hidden] = ["shown", !reply.hasNumbers];
  document.body.classList.remove("stale");
  shared.say("");
  axes.draw(reply.axes);
  const { row, column } = shared.cursor;
  shared.cursor = { row: Math.min(row, reply.rows - 1), column: Math.min(column, reply.columns - 1) };
  [heat, grid, images, histogram].forEach((each) => {
    each.refresh();
  });
  describeCursor();
});
const axes = new Axes(show);

/** Values from an earlier stop are faded while the script runs, and never stay at a later stop. */
function fail({ problem, isAway }: Problem): void {
  shared.isShown = false;
  shared.say(problem);
  document.body.classList.toggle("stale", Boolean(isAway));
  document.body.dataset.state = isAway ? document.body.dataset.state : "failed";
}

async function goTo(action: string, given: object): Promise<void> {
  const reply = await request<Found>(action, given);
  shared.say(isProblem(reply) ? reply.problem : "");
  if (!isProblem(reply)) {
    showTab("Values");
    shared.select(reply);
    grid.element.focus();
  }
}

const find = (what: string, step = 1) => goTo("find", { what, step, ...shared.cursor });
const move = (rows: number, columns: number): void => {
  shared.select({ row: shared.cursor.row + rows, column: shared.cursor.column + columns });
};

const tabs = {
  Values: html("div", { class: "values" }, heat.element, grid.element, readout),
  Images: images.element,
  Histogram: histogram.element,
};
const tabButtons = Object.keys(tabs).map((name, n) =>
  button(name, `Key: ${String(n + 1)}`, showTab.bind(undefined, name)),
);

function showTab(chosen: string): void {
  Object.entries(tabs).forEach(([name, element], n) => {
    element.hidden = name !== chosen;
    tabButtons[n]?.setAttribute("aria-pressed", String(name === chosen));
  });
  histogram.refresh();
}

function change(changes: Partial<typeof settings>): void {
  Object.assign(settings, changes);
  show();
}

const expression = field("Expression", "expression", (text) => {
  [subject, axes.roles] = [text === subject.expression ? subject : { expression: text }, {}];
  void call("rename", subject);
  show();
});
const slice = field("Slice", "slice, as in [0, :, 2:5]", (index) => {
  axes.roles = {};
  change({ index });
});
const ranges = field("Highlight", "highlight, as in [0, 1]", (text) => {
  change({ ranges: text });
});
const place = field("Go to", "go to, as in 3, 7", (text) => goTo("locate", { text }));
[expression, slice, ranges, place].forEach((each) => {
  each.classList.add("wide", "code");
});

async function save(): Promise<void> {
  const reply = await call<{ text: string } | Problem | undefined>("save");
  shared.say(reply ? (isProblem(reply) ? reply.problem : reply.text) : "");
}

document.body.append(
  html(
    "div",
    { class: "bar" },
    expression,
    slice,
    button("Plot", "Plot it over the runs", () => call("pin", subject)),
    button("Save", "Save as .npy", save),
  ),
  summary,
  axes.element,
  html(
    "div",
    { class: "bar" },
    ...tabButtons,
    button("Next NaN", "Key: N, or I for Inf and H for a highlighted element. With Shift, the previous.", () =>
      find("nan"),
    ),
    checkbox("Difference", false, (difference) => {
      change({ difference });
    }),
  ),
  html("div", { class: "bar" }, ranges, place),
  status,
  notes,
  html("main", { class: "fades" }, ...Object.values(tabs)),
);

const page = (direction: number): void => {
  if (images.element.hidden) {
    move(direction * grid.page, 0);
  } else {
    images.turn(direction);
  }
};
shortcuts(document.body, {
  ...Object.fromEntries(
    ["nan", "inf", "range"].flatMap((what, n) => [
      ["nih"[n], () => find(what)],
      ["NIH"[n], () => find(what, -1)],
    ]) as [string, () => unknown][],
  ),
  ...Object.fromEntries(Object.keys(tabs).map((name, n) => [n + 1, showTab.bind(undefined, name)])),
  ArrowUp: move.bind(undefined, -1, 0),
  ArrowDown: move.bind(undefined, 1, 0),
  ArrowLeft: move.bind(undefined, 0, -1),
  ArrowRight: move.bind(undefined, 0, 1),
  Home: move.bind(undefined, -Infinity, -Infinity),
  End: move.bind(undefined, Infinity, Infinity),
  PageUp: page.bind(undefined, -1),
  PageDown: page.bind(undefined, 1),
  "+": () => heat.zoomBy(2),
  "=": () => heat.zoomBy(2),
  "-": () => heat.zoomBy(0.5),
  "0": () => heat.zoomBy(0),
  g: () => place.focus(),
});
new MutationObserver(() => heat.draw()).observe(document.documentElement, { attributes: true });

showTab("Values");
on("stopped", show);
on("running", () => fail({ problem: "The script is running. This is from the last stop.", isAway: true }));
on("ended", () => fail({ problem: "No script is being debugged.", isAway: true }));
void call<typeof subject>("subject").then((given) => {
  [subject, expression.value] = [given, given.expression];
  grid.element.focus();
  return call("ready");
});
