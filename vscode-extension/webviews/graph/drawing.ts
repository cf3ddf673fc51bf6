import type { ElkExtendedEdge, ElkNode } from "elkjs/lib/elk.bundled.js";

import { svg } from "../dom";
import { type Arrow, type Box, shortened } from "./layout";

export interface Drawing {
  element: SVGSVGElement;
  width: number;
  height: number;
  /** In reading order. */
  boxes: Map<string, { box: Box; element: SVGGElement }>;
}

export function draw(boxes: Box[], arrows: Arrow[], layout: ElkNode): Drawing {
  const { width = 0, height = 0 } = layout;
  const head = { id: "head", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const marker = svg("marker", { ...head, markerUnits: "userSpaceOnUse" }, svg("path", { d: "M0 0L6 3L0 6z" }));
  const element = svg("svg", { viewBox: `0 0 ${String(width)} ${String(height)}`, role: "tree" }, marker);
  const drawing: Drawing = { element, width, height, boxes: new Map() };

  function add(box: Box, placed: ElkNode | undefined, level: number): void {
    const drawn = boxOf(box, placed ?? { id: "" }, level);
    drawing.boxes.set(box.id, { box, element: drawn });
    element.append(drawn);
    box.children?.forEach((child, n) => {
      add(child, placed?.children?.[n], level + 1);
    });
  }

  boxes.forEach((box, n) => {
    add(box, layout.children?.[n], 1);
  });
  element.append(...(layout.edges ?? []).map((edge) => arrowOf(edge, arrows[Number(edge.id)])));
  return drawing;
}

function boxOf(box: Box, { x = 0, y = 0, width, height }: ElkNode, level: number): SVGGElement {
  const isOpen = Boolean(box.children?.length);
  const kind = box.children ? (isOpen ? "open" : "folded") : box.hasRun ? "node" : "node ahead";
  const sign = box.children ? (isOpen ? "− " : "+ ") : "";
  return svg(
    "g",
    {
      class: ["box", kind, ...box.marks].join(" "),
      transform: `translate(${String(x)} ${String(y)})`,
      tabindex: -1,
      role: "treeitem",
      "aria-level": level,
      "aria-expanded": box.children && String(isOpen),
      "aria-label": [box.name ?? box.label, box.detail, ...box.marks].filter(Boolean).join(", "),
    },
    svg("title", {}, box.name ?? box.label),
    svg("rect", { width, height, rx: box.children ? 3 : 12 }),
    svg("text", { x: box.children ? 8 : 16, y: 16 }, sign + shortened(box.label), svg("tspan", { dx: 7 }, box.detail)),
    box.marks.includes("breakpoint") && svg("circle", { cx: 1, cy: 12, r: 5 }),
  );
}

function arrowOf({ sections = [], labels = [] }: ElkExtendedEdge, arrow?: Arrow): SVGGElement {
  const points = sections.flatMap((each) => [each.startPoint, ...(each.bendPoints ?? []), each.endPoint]);
  if (arrow?.pointsBack) {
    points.reverse();
  }
  return svg(
    "g",
    { class: arrow?.isOnPath ? "arrow path" : "arrow" },
    svg("polyline", { points: points.map(({ x, y }) => [x, y].join()).join(" "), "marker-end": "url(#head)" }),
    ...labels.map(({ x, y = 0, text }) => svg("text", { x, y: y + 9 }, text)),
  );
}
