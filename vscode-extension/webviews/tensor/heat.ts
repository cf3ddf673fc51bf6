import { clamp, draggable, html } from "../dom";
import { coalesced, isProblem, request } from "../link";
import { decoded, FIRST_TROUBLE, LEVELS, MARKS, palette, stopsOf, themed } from "./palette";
import type { Cell, Shared } from "./shared";

interface Picture {
  top: number;
  left: number;
  block: [number, number];
  width: number;
  colours: string;
  isSigned: boolean;
  low: string;
  high: string;
}

const LARGEST_CELL = 48;
// So few are easy to miss, and get a ring each.
const MOST_RINGED = 30;

export class HeatMap {
  private readonly canvas = html("canvas", { role: "img", tabindex: 0, "aria-label": "Heat map" });
  private readonly legend = html("div", { class: "bar legend" });
  private readonly frame = html("div", { class: "frame" }, this.canvas);
  readonly element = html("section", { class: "heat" }, this.frame, this.legend);
  private zoom = 1;
  private centre: Cell = { row: 0, column: 0 };
  private picture: Picture | undefined;

  constructor(private readonly shared: Shared) {
    draggable(this.canvas, (x, y) => {
      this.pan(-x, -y);
    });
    this.canvas.addEventListener("click", (event) => {
      const { row, column } = this.cellAt(event);
      shared.select({ row: Math.floor(row), column: Math.floor(column) });
    });
    this.canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.5 : 1 / 1.5, this.cellAt(event));
    });
    new ResizeObserver(this.refresh).observe(this.frame);
  }

  readonly refresh = coalesced(async () => {
    const { clientHeight, clientWidth } = this.frame;
    const most = { height: Math.ceil(clientHeight / 2), width: Math.ceil(clientWidth / 2) };
    const reply =
      clientHeight && this.shared.isShown && (await request<Picture>("heat", { ...this.window(), ...most }));
    if (reply && !isProblem(reply)) {
      this.picture = reply;
      this.draw();
    }
  });

  zoomBy(factor: number, around = this.shared.cursor): void {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, LARGEST_CELL / this.fittingScale());
    const { top, left, rows, columns } = this.window(before);
    const toward = (from: number, to: number): number => to + ((from - to) * before) / this.zoom;
    this.centre = { row: toward(top + rows / 2, around.row), column: toward(left + columns / 2, around.column) };
    this.refresh();
  }

  follow({ row, column }: Cell): void {
    const { top, left, rows, columns } = this.window();
    if (row < top || row >= top + rows || column < left || column >= left + columns) {
      this.centre = { row, column };
      this.refresh();
    } else {
      this.draw();
    }
  }

  draw(): void {
    const { canvas, picture } = this;
    if (!picture) {
      return;
    }
    [canvas.width, canvas.height] = [this.frame.clientWidth, this.frame.clientHeight];
    const pen = canvas.getContext("2d") as CanvasRenderingContext2D;
    const [colours, table] = [decoded(picture.colours), palette(picture.isSigned)];
    const blocks = new ImageData(picture.width, colours.length / picture.width).data.fill(255);
    colours.forEach((colour, n) => {
      blocks.set(table[colour] ?? [], 4 * n);
    });
    const small = new OffscreenCanvas(picture.width, colours.length / picture.width);
    small.getContext("2d")?.putImageData(new ImageData(blocks, small.width), 0, 0);

    const { top, left, rows, columns } = this.window();
    const [down, across] = [canvas.height / rows, canvas.width / columns];
    const [x, y] = [(picture.left - left) * across, (picture.top - top) * down];
    const [height, width] = [picture.block[0] * down, picture.block[1] * across];
    pen.imageSmoothingEnabled = false;
    pen.drawImage(small, x, y, small.width * width, small.height * height);

    const shown = new Set(colours);
    // The last block may be mostly past the edge.
    const middle = (start: number, size: number, end: number): number => (start + Math.min(start + size, end)) / 2;
    for (let mark = FIRST_TROUBLE; mark < MARKS.length && Math.min(height, width) < 8; mark++) {
      const found = shown.has(LEVELS + mark) ? [...colours.keys()].filter((n) => colours[n] === LEVELS + mark) : [];
      pen.fillStyle = pen.strokeStyle = themed(`--mark-${String(mark)}`);
      for (const n of found.length <= MOST_RINGED ? found : []) {
        const atX = middle(x + (n % small.width) * width, width, canvas.width);
        const atY = middle(y + Math.floor(n / small.width) * height, height, canvas.height);
        pen.fillRect(atX - 3, atY - 3, 6, 6);
        pen.beginPath();
        pen.arc(atX, atY, 10, 0, 2 * Math.PI);
        pen.lineWidth = 2;
        pen.stroke();
      }
    }
    const { row, column } = this.shared.cursor;
    const [tall, wide] = [Math.max(down, 10), Math.max(across, 10)];
    [pen.strokeStyle, pen.lineWidth] = [themed("--vscode-foreground"), 1.5];
    pen.strokeRect((column - left + 0.5) * across - wide / 2, (row - top + 0.5) * down - tall / 2, wide, tall);
    this.drawLegend(picture, shown);
  }

  private drawLegend({ isSigned, low, high, block }: Picture, shown: Set<number>): void {
    const ramp = html("span", { class: "ramp" });
    ramp.style.background = `linear-gradient(to right, ${stopsOf(isSigned).map(themed).join()})`;
    const marks = MARKS.flatMap((name, mark) =>
      mark && shown.has(LEVELS + mark) ? [html("span", { class: `key mark-${String(mark)}` }, name)] : [],
    );
    const means = block[0] * block[1] > 1 ? `means of ${block.join(" × ")}` : "";
    this.legend.replaceChildren(low, ramp, high, ...marks, html("span", { class: "dim" }, means));
  }

  /** The pixels for each element when all of them fit. */
  private fittingScale(): number {
    const { rows, columns } = this.shared;
    return Math.min(this.frame.clientHeight / rows, this.frame.clientWidth / columns, LARGEST_CELL) || 1;
  }

  private window(zoom = this.zoom): { top: number; left: number; rows: number; columns: number } {
    const scale = this.fittingScale() * zoom;
    const rows = clamp(Math.round(this.frame.clientHeight / scale), 1, this.shared.rows);
    const columns = clamp(Math.round(this.frame.clientWidth / scale), 1, this.shared.columns);
    const top = clamp(Math.round(this.centre.row - rows / 2), 0, this.shared.rows - rows);
    const left = clamp(Math.round(this.centre.column - columns / 2), 0, this.shared.columns - columns);
    return zoom > 1 ? { top, left, rows, columns } : { top: 0, left: 0, ...this.whole() };
  }

  private whole(): { rows: number; columns: number } {
    return { rows: this.shared.rows, columns: this.shared.columns };
  }

  private cellAt({ offsetX, offsetY }: MouseEvent): Cell {
    const { top, left, rows, columns } = this.window();
    return { row: top + (offsetY / this.canvas.height) * rows, column: left + (offsetX / this.canvas.width) * columns };
  }

  private pan(x: number, y: number): void {
    const { rows, columns } = this.window();
    const moved = (from: number, by: number, seen: number, all: number): number =>
      clamp(from + by * seen, seen / 2, all - seen / 2);
    this.centre = {
      row: moved(this.centre.row, y / this.canvas.height, rows, this.shared.rows),
      column: moved(this.centre.column, x / this.canvas.width, columns, this.shared.columns),
    };
    this.refresh();
  }
}
