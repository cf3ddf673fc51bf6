import "../common.css";
import "./style.css";

import { button, field, html, statusLine } from "../dom";
import { call, coalesced, isProblem, on, request } from "../link";
import { type Curve, plot } from "./plot";
import { type Row, Table } from "./table";

interface Report {
  heading: string[];
  rows: Row[];
  curves: Curve[];
  /** By parameter: the selected one's, or at the script's end those of all. */
  plots: Record<string, Curve[]>;
  notes: string[];
}

const POLLING_MS = 500;
let [report, isFinal, drawn] = [undefined as Report | undefined, false, ""];
const [status, notes, name] = [statusLine(), html("div", { class: "notes" }), html("div", { class: "code name" })];
const [curves, plots] = [html("div", { class: "plots curves" }), html("div", { class: "plots" })];

const poll = coalesced(async () => {
  const reply = await request<Report>("read", {}, { parameter: table.selected });
  // A reply that was on its way as the script ended has less than the final report.
  if (!isProblem(reply) && !isFinal) {
    report = reply;
    draw();
  }
});

const table = new Table(() => {
  drawn = "";
  if (isFinal) {
    draw();
  } else {
    poll();
  }
});

function draw(): void {
  const state = JSON.stringify(report);
  if (!report || state === drawn) {
    return;
  }
  drawn = state;
  const { heading, rows } = report;
  const names = Object.keys(report.plots);
  const shown =
    [table.selected, ...rows.filter((row) => row.flags.length).map((row) => row.name), ...names].find((each) =>
      names.includes(each),
    ) ?? "";
  const unpin = (pin: string): Node =>
    button("Unpin", `Unpin ${pin}`, () => request("unpin", {}, { name: pin }).then(poll));
  [notes.textContent, name.textContent] = [report.notes.join(" "), shown];
  curves.replaceChildren(...report.curves.map((curve) => plot(curve, ...(curve.pin ? [unpin(curve.pin)] : []))));
  plots.replaceChildren(...(report.plots[shown] ?? []).map((curve) => plot(curve)));
  table.draw(heading, rows, shown);
}

const pin = field("Pin", "pin a tensor at a stop: an expression, or `name:0`", async (expression) => {
  const reply = await request<object>("pin", {}, { expression });
  [status.textContent, pin.value] = isProblem(reply) ? [reply.problem, expression] : ["", ""];
  poll();
});
pin.classList.add("wide", "code");
document.body.append(
  html("div", { class: "bar" }, pin),
  status,
  notes,
  html("main", {}, curves, table.element, name, plots),
);
table.element.hidden = true;

function follow(): void {
  status.textContent = "";
  poll();
}

on("stopped", follow);
on("running", follow);
on(
  "ended",
  () => (status.textContent = report ? "The script has ended." : "Debug a script. It is measured for as long as this is open."),
);
on("started", () => (isFinal = false));
on("finalHealth", (body: Report) => {
  [report, isFinal] = [body, true];
  draw();
});
setInterval(() => {
  if (!isFinal) {
    poll();
  }
}, POLLING_MS);
void call("ready");
