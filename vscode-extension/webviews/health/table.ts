import { button, clamp, html, shortcuts } from "../dom";

export interface Row {
  name: string;
  cells: string[];
  numbers: (number | null)[];
  flags: string[];
}

/** Flagged parameters come first, until a heading is clicked. */
export class Table {
  private readonly head = html("tr", {});
  private readonly body = html("tbody", {});
  private readonly table = html("table", { role: "grid" }, html("thead", {}, this.head), this.body);
  readonly element = html("div", { class: "table", tabindex: 0, "aria-label": "Parameters" }, this.table);
  selected = "";
  private rows: Row[] = [];
  private order = { column: -1, sign: 1 };

  constructor(private readonly changed: () => void) {
    shortcuts(this.element, { ArrowDown: this.step.bind(this, 1), ArrowUp: this.step.bind(this, -1) });
    // Not a click, which is lost if the row is drawn again between press and release.
    this.body.addEventListener("pointerdown", ({ target }) => {
      this.select((target as Element).closest("tr")?.sectionRowIndex ?? 0);
    });
  }

  draw(heading: string[], rows: Row[], shown: string): void {
    if (!this.head.cells.length) {
      const heads = ["parameter", ...heading].map((text, n) =>
        button(text, `Sort by ${text}`, this.sortBy.bind(this, n - 1)),
      );
      this.head.append(...heads.map((each) => html("th", { scope: "col" }, each)));
    }
    const { column, sign } = this.order;
    const key = (row: Row): number =>
      column < 0 ? -row.flags.length : (row.numbers[column] ?? (row.cells[column] === "-" ? -1 : Number.MAX_VALUE));
    [this.rows, this.element.hidden] = [rows.toSorted((a, b) => sign * (key(a) - key(b))), !rows.length];
    const lines = this.rows.map(({ name, cells, flags }) =>
      html(
        "tr",
        { "aria-selected": name === shown && "true" },
        html("th", { scope: "row" }, name, ...flags.map((flag) => html("div", { class: "flag" }, flag))),
        ...cells.map((cell) => html("td", {}, cell)),
      ),
    );
    this.body.replaceChildren(...lines);
  }

  private sortBy(column: number): void {
    this.order = { column, sign: column < 0 ? 1 : this.order.column === column ? -this.order.sign : -1 };
    this.changed();
  }

  private step(by: number): void {
    const current = this.body.querySelector<HTMLTableRowElement>("[aria-selected]")?.sectionRowIndex ?? -1;
    const position = clamp(current + by, 0, this.rows.length - 1);
    this.body.rows[position]?.scrollIntoView({ block: "nearest" });
    this.select(position);
  }

  private select(position: number): void {
    this.selected = this.rows[position]?.name ?? "";
    this.changed();
  }
}
