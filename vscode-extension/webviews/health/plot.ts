import { html, svg } from "../dom";

export interface Curve {
  title: string;
  caption: string;
  /** The name by which to unpin it. */
  pin?: string | null;
  runs: number[];
  values: (number | null)[];
  lows?: (number | null)[];
  highs?: (number | null)[];
  badRuns: number[];
}

const [WIDTH, HEIGHT] = [1000, 100];

function text(value: number): string {
  const rounded = Number(value.toPrecision(3));
  return rounded && (Math.abs(rounded) >= 1e5 || Math.abs(rounded) < 1e-3) ? rounded.toExponential() : String(rounded);
}

/** Values that span orders of magnitude get a logarithmic axis. */
export function plot({ title, caption, runs, values, lows = [], highs = [], badRuns }: Curve, ...tools: Node[]): Node {
  const known = [...values, ...lows, ...highs].filter((each) => each !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  // Or else rounding would look like a trend.
  const margin = Math.max(Math.abs(most) / 100 - (most - least), 0) / 2;
  const [low, high] = [least - margin, most + margin];
  const isLogarithmic = low > 0 && high > 100 * low;
  const scaled = isLogarithmic ? Math.log : (value: number) => value / 2;
  const [first = 0, last = 0] = [runs[0], runs.at(-1)];
  const x = (run: number): number => (last > first ? ((run - first) / (last - first)) * WIDTH : WIDTH / 2);
  const y = (value: number): number =>
    HEIGHT * (high > low ? (scaled(high) - scaled(value)) / (scaled(high) - scaled(low)) : 0.5);
  const points = (series: (number | null)[]): (string | null)[] =>
    series.map((value, n) => (value === null ? null : [x(runs[n] ?? 0), y(value)].join()));
  const line = points(values).map((point, n, all) => (point ? (all[n - 1] ? `L${point}` : `M${point}h0`) : ""));
  const band = [...points(highs), ...points(lows).reverse()].filter(Boolean);

  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${String(WIDTH)} ${String(HEIGHT)}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: ${caption}`,
    },
    svg("polygon", { points: band.join(" ") }),
    svg("path", { class: "bad", d: badRuns.map((run) => `M${String(x(run))},0v${String(HEIGHT)}`).join("") }),
    svg("path", { d: line.join("") }),
  );
  const readout = html("span", { class: "caption dim" }, caption);
  picture.addEventListener("pointermove", ({ offsetX }) => {
    const distances = runs.map((run) => Math.abs(x(run) / WIDTH - offsetX / picture.clientWidth));
    const n = distances.indexOf(Math.min(...distances));
    const value = values[n]?.toPrecision(4) ?? (badRuns.includes(runs[n] ?? 0) ? "NaN or Inf" : "unknown");
    readout.textContent = runs.length ? `${value} in run ${String(runs[n])}` : caption;
  });
  picture.addEventListener("pointerleave", () => (readout.textContent = caption));
  const labels = (kind: string, texts: string[]): Node =>
    html("div", { class: kind }, ...texts.map((each) => html("span", {}, each)));
  return html(
    "figure",
    {},
    html("figcaption", {}, html("b", {}, title), readout, ...tools),
    labels("heights", known.length ? (high > low ? [text(high), isLogarithmic ? "log" : "", text(low)] : ["", text(low), ""]) : []),
    picture,
    labels("runs", runs.length ? [`run ${String(first)}`, String(last)] : []),
  );
}
