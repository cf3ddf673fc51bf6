import { html, select } from "../dom";

export type Role = "rows" | "columns" | number;

export interface Axis {
  axis: number;
  size: number;
  first: number;
  last: number;
  step: number;
  role: Role;
}

const ROLES = [
  ["rows", "rows"],
  ["columns", "columns"],
  ["index", "at"],
];

/** A picker for each axis. They are made again only when they differ, which keeps the focus in one. */
export class Axes {
  readonly element = html("div", { class: "bar" });
  roles: Record<number, Role> = {};
  private drawn = "";

  constructor(private readonly changed: () => void) {}

  draw(axes: Axis[]): void {
    const outline = JSON.stringify(axes.map(({ axis, first, last, step }) => [axis, first, last, step]));
    if (outline !== this.drawn || !Object.keys(this.roles).length) {
      this.drawn = outline;
      this.element.replaceChildren(...axes.map((each) => this.picker(each, axes)));
    }
  }

  private picker({ axis, size, first, last, step, role }: Axis, all: Axis[]): HTMLElement {
    const [name, isFixed] = [`Axis ${String(axis)}`, typeof role === "number"];
    const limits = { min: Math.min(first, last), max: Math.max(first, last), step, value: isFixed ? role : first };
    const index = html("input", { type: "number", "aria-label": `Index on axis ${String(axis)}`, ...limits });
    const choose = (): void => {
      index.hidden = choice.value !== "index";
      if (index.hidden || (index.value && index.checkValidity())) {
        const others = Object.fromEntries(all.map((each) => [each.axis, each.role]));
        this.roles = { ...others, ...this.roles, [axis]: index.hidden ? (choice.value as Role) : index.valueAsNumber };
        this.changed();
      }
    };
    const choice = select(name, ROLES, typeof role === "number" ? "index" : role, choose);
    index.hidden = !isFixed;
    index.addEventListener("input", choose);
    return html("label", {}, html("span", { class: "dim" }, `${String(axis)} (${String(size)})`), choice, index);
  }
}
