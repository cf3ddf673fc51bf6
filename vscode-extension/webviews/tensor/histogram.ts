import { html } from "../dom";
import { coalesced, isProblem, request } from "../link";
import type { Shared } from "./shared";

interface Bins {
  counts: number[];
  labels: string[];
  ends: [string, string];
  caption: string;
}

export class Histogram {
  readonly element = html("section", { class: "histogram" });

  constructor(private readonly shared: Shared) {}

  readonly refresh = coalesced(async () => {
    const reply = this.element.clientHeight && this.shared.isShown && (await request<Bins>("histogram"));
    if (reply && !isProblem(reply)) {
      this.draw(reply);
    } else if (reply && !reply.isAway) {
      this.element.replaceChildren(reply.problem);
    }
  });

  private draw({ counts, labels, ends, caption }: Bins): void {
    const [tallest, readout] = [Math.max(...counts), html("span", {}, caption)];
    const bars = counts.map((count, n) => {
      const text = `${labels[n] ?? ""}: ${count.toLocaleString("en")}`;
      const bar = html("div", {});
      bar.style.height = count ? `max(${String((100 * count) / tallest)}%, 2px)` : "0";
      const column = html("div", { tabindex: 0, role: "img", "aria-label": text }, bar);
      for (const [event, shown] of Object.entries({ pointerenter: text, focus: text, pointerleave: caption })) {
        column.addEventListener(event, () => (readout.textContent = shown));
      }
      return column;
    });
    const axis = html("div", { class: "axis code" }, html("span", {}, ends[0]), readout, html("span", {}, ends[1]));
    this.element.replaceChildren(html("div", { class: "bins" }, ...bars), axis);
  }
}
