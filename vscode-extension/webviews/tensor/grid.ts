import { clamp, html } from "../dom";
import { coalesced, isProblem, request } from "../link";
import type { Cell, Shared } from "./shared";

interface Window {
  rows: string[];
  columns: string[];
  texts: string[][];
  marks: number[][];
}

const ROW_HEIGHT = 20;
// Browsers cannot scroll much further, so in a larger tensor a pixel stands for several elements.
const LONGEST_SCROLL = 4_000_000;

/** One direction: which elements are in sight, and where that puts the scroll bar. */
class Span {
  first = 0;
  fitting = 1;
  all = 1;
  /** Where we last put the bar. Anywhere else, the user has moved it. */
  position = 0;

  constructor(public size: number) {}

  get last(): number {
    return Math.max(this.all - this.fitting, 0);
  }

  get reach(): number {
    return Math.min(this.last * this.size, LONGEST_SCROLL);
  }

  moveTo(first: number): void {
    this.first = clamp(Math.round(first), 0, this.last);
  }

  include(index: number): void {
    const isNear = index >= this.first - 1 && index <= this.first + this.fitting;
    this.moveTo(isNear ? clamp(this.first, index - this.fitting + 1, index) : index - Math.floor(this.fitting / 2));
  }

  followBar(position: number): void {
    if (Math.abs(position - this.position) >= 1) {
      this.moveTo(((this.position = position) / (this.reach || 1)) * this.last);
    }
  }
}

export class Grid {
  private readonly table = html("table", { role: "grid" });
  private readonly spacer = html("div", {}, html("div", { class: "pinned" }, this.table));
  readonly element = html("section", { class: "grid", tabindex: 0, "aria-label": "Values" }, this.spacer);
  private readonly down = new Span(ROW_HEIGHT);
  private readonly across = new Span(80);
  private wheeled = { x: 0, y: 0 };

  constructor(private readonly shared: Shared) {
    const { element, down, across } = this;
    element.addEventListener("scroll", () => {
      const before = [down.first, across.first].join();
      down.followBar(element.scrollTop);
      across.followBar(element.scrollLeft);
      if (before !== [down.first, across.first].join()) {
        this.fetch();
      }
    });
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const [x, y] = event.shiftKey ? [event.deltaX + event.deltaY, 0] : [event.deltaX, event.deltaY];
      const [columns, rows] = [this.wheeled.x + x / across.size, this.wheeled.y + y / down.size];
      this.wheeled = { x: columns % 1, y: rows % 1 };
      down.moveTo(down.first + Math.trunc(rows));
      across.moveTo(across.first + Math.trunc(columns));
      this.refresh();
    });
    new ResizeObserver(this.refresh).observe(element);
  }

  get page(): number {
    return this.down.fitting;
  }

  follow({ row, column }: Cell): void {
    this.measure();
    this.down.include(row);
    this.across.include(column);
    this.refresh();
  }

  readonly refresh = (): void => {
    const { element, down, across } = this;
    this.measure();
    this.spacer.style.height = `calc(100% + ${String(down.reach)}px)`;
    this.spacer.style.width = `calc(100% + ${String(across.reach)}px)`;
    element.scrollTo((across.first / (across.last || 1)) * across.reach, (down.first / (down.last || 1)) * down.reach);
    [down.position, across.position] = [element.scrollTop, element.scrollLeft];
    this.fetch();
  };

  private measure(): void {
    const { element, down, across } = this;
    const gutter = this.table.rows[0]?.cells[0]?.offsetWidth ?? 0;
    [down.all, across.all] = [this.shared.rows, this.shared.columns];
    down.fitting = Math.max(Math.floor(element.clientHeight / down.size) - 1, 1);
    across.fitting = Math.max(Math.floor((element.clientWidth - gutter) / across.size), 1);
    down.moveTo(down.first);
    across.moveTo(across.first);
  }

  private readonly fetch = coalesced(async () => {
    const { down, across } = this;
    const [top, left] = [down.first, across.first];
    const wanted = { top, left, rows: down.fitting, columns: across.fitting };
    const reply = this.element.clientHeight && this.shared.isShown && (await request<Window>("grid", wanted));
    if (reply && !isProblem(reply)) {
      const fitting = across.fitting;
      this.draw(reply, top, left);
      // No value is ever cut short, so columns are as wide as the widest so far.
      across.size = Math.max(across.size, ...[...(this.table.rows[0]?.cells ?? [])].slice(1).map((c) => c.offsetWidth));
      this.measure();
      if (across.fitting !== fitting) {
        const { column } = this.shared.cursor;
        if (column >= left && column < left + fitting) {
          across.include(column);
        }
        this.refresh();
      }
    }
  });

  private draw({ rows, columns, texts, marks }: Window, top: number, left: number): void {
    const { cursor } = this.shared;
    const heads = columns.map((label) => html("th", { scope: "col" }, label));
    heads.forEach((head) => (head.style.minWidth = `${String(this.across.size)}px`));
    const body = texts.map((line, y) => {
      const cells = line.map((text, x) => {
        const cell = { row: top + y, column: left + x };
        const isSelected = cell.row === cursor.row && cell.column === cursor.column;
        const element = html(
          "td",
          { class: `mark-${String(marks[y]?.[x])}`, "aria-selected": isSelected && "true" },
          text,
        );
        element.addEventListener("click", () => {
          this.shared.select(cell);
        });
        return element;
      });
      return html("tr", {}, html("th", { scope: "row" }, rows[y]), ...cells);
    });
    this.table.replaceChildren(html("tr", {}, html("th", {}), ...heads), ...body);
  }
}
