import ELK, { type ElkNode } from "elkjs/lib/elk.bundled.js";

export interface Box {
  id: string;
  label: string;
  detail: string;
  marks: string[];
  /** Of a scope. Empty while it is folded. */
  children?: Box[];
  name?: string;
  hasRun?: boolean;
  outputs?: { expression: string; spec: string }[];
  site?: { text: string } | null;
}

export interface Arrow {
  from: string;
  to: string;
  label: string;
  isOnPath: boolean;
  /** To an earlier box. It is laid out turned around, so that boxes stay in order of execution. */
  pointsBack: boolean;
}

const elk = new ELK();
const ruler = new OffscreenCanvas(1, 1).getContext("2d") as OffscreenCanvasRenderingContext2D;
const SPACING = {
  "elk.layered.spacing.nodeNodeBetweenLayers": "7",
  "elk.layered.spacing.edgeNodeBetweenLayers": "7",
  "elk.layered.spacing.edgeEdgeBetweenLayers": "5",
  "elk.spacing.nodeNode": "16",
  "elk.spacing.edgeEdge": "6",
  "elk.spacing.edgeLabel": "3",
  "elk.layered.nodePlacement.strategy": "NETWORK_SIMPLEX",
};

export function shortened(label: string): string {
  return label.length > 40 ? `${label.slice(0, 15)}…${label.slice(-24)}` : label;
}

function widthOf(text: string, size: number): number {
  ruler.font = `${String(size)}px ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(text).width);
}

function nodeOf({ id, label, detail, children }: Box): ElkNode {
  const width = widthOf(shortened(label), 12) + widthOf(detail, 10) + (detail ? 42 : 32);
  const layoutOptions = {
    ...SPACING,
    "elk.padding": "[top=28,left=10,bottom=10,right=10]",
    "elk.nodeSize.constraints": "MINIMUM_SIZE",
    // ELK reads this one as if the graph ran to the right.
    "elk.nodeSize.minimum": `(0,${String(width)})`,
  };
  return children?.length ? { id, layoutOptions, children: children.map(nodeOf) } : { id, width, height: 24 };
}

/** All coordinates are from the top left of the whole. */
export function layOut(boxes: Box[], arrows: Arrow[]): Promise<ElkNode> {
  return elk.layout({
    id: "root",
    layoutOptions: {
      ...SPACING,
      "elk.algorithm": "layered",
      "elk.direction": "DOWN",
      "elk.hierarchyHandling": "INCLUDE_CHILDREN",
      "elk.json.shapeCoords": "ROOT",
      "elk.json.edgeCoords": "ROOT",
    },
    children: boxes.map(nodeOf),
    edges: arrows.map(({ from, to, label, pointsBack }, n) => ({
      id: String(n),
      sources: [pointsBack ? to : from],
      targets: [pointsBack ? from : to],
      labels: label ? [{ text: label, width: widthOf(label, 10), height: 11 }] : [],
    })),
  });
}
