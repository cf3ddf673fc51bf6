import { button, html, select } from "../dom";
import { coalesced, isProblem, request } from "../link";
import { decoded, LEVELS, palette } from "./palette";
import type { Shared } from "./shared";

interface Page {
  tiles: { label: string; width: number; pixels: string; marks: string }[];
  size: [number, number];
  first: number;
  page: number;
  count: number;
  channels: string;
  caption: string;
}

const CHANNELS = [
  ["first", "channels first"],
  ["last", "channels last"],
  ["none", "no channels"],
];

export class Images {
  private readonly tiles = html("div", { class: "tiles" });
  private readonly caption = html("span", { class: "dim" });
  private readonly picker = select("Channels", CHANNELS, "", (value) => {
    [this.channels, this.first] = [value, 0];
    this.refresh();
  });
  private readonly turners = [
    button("Previous", "Page Up", this.turn.bind(this, -1)),
    button("Next", "Page Down", this.turn.bind(this, 1)),
  ];
  private readonly bar = html("div", { class: "bar" }, this.picker, ...this.turners, this.caption);
  readonly element = html("section", { class: "images" }, this.bar, this.tiles);
  private channels = "";
  private first = 0;
  private shown: Page | undefined;

  constructor(private readonly shared: Shared) {
    new ResizeObserver(this.refresh).observe(this.tiles);
  }

  turn(pages: number): void {
    const first = Math.max(this.first + pages * (this.shown?.page ?? 0), 0);
    this.first = first < (this.shown?.count ?? 0) ? first : this.first;
    this.refresh();
  }

  readonly refresh = coalesced(async () => {
    const { clientHeight: height, clientWidth: width } = this.tiles;
    const wanted = { channels: this.channels, first: this.first, height, width };
    const page = height && this.shared.isShown && (await request<Page>("images", wanted));
    if (page && !isProblem(page)) {
      this.draw(page);
    } else if (page && !page.isAway) {
      this.tiles.replaceChildren(page.problem);
    }
  });

  private draw(page: Page): void {
    const table = palette(false);
    [this.shown, this.first, this.picker.value, this.caption.textContent] = [
      page,
      page.first,
      page.channels,
      page.caption,
    ];
    this.turners.forEach((each) => (each.hidden = page.count <= page.page));
    const figures = page.tiles.map(({ label, width, pixels, marks }) => {
      const image = new ImageData(Uint8ClampedArray.from(decoded(pixels)), width);
      const marked = decoded(marks);
      marked.forEach((mark, n) => {
        image.data.set(mark ? [...(table[LEVELS + mark] ?? []), 255] : [], 4 * n);
      });
      const canvas = html("canvas", { width, height: image.height, role: "img", "aria-label": label });
      canvas.getContext("2d")?.putImageData(image, 0, 0);
      Object.assign(canvas.style, { height: `${String(page.size[0])}px`, width: `${String(page.size[1])}px` });
      const worst = marked.reduce((a, b) => Math.max(a, b));
      return html("figure", {}, canvas, html("figcaption", { class: `code mark-${String(worst)}` }, label));
    });
    this.tiles.replaceChildren(...figures);
  }
}
