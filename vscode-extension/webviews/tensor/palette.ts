/** The colour of each level and mark that the adapter sends. */

export const LEVELS = 250;
export const MARKS = ["", "in range", "-Inf", "+Inf", "NaN"];
export const FIRST_TROUBLE = 2;
export type Colour = [number, number, number];

export function decoded(base64: string): Uint8Array {
  return Uint8Array.from(atob(base64), (each) => each.charCodeAt(0));
}

export function themed(name: string): string {
  return getComputedStyle(document.body).getPropertyValue(name);
}

/** By level, and then by mark. */
export function palette(isSigned: boolean): Colour[] {
  const pen = new OffscreenCanvas(LEVELS + MARKS.length, 1).getContext("2d") as OffscreenCanvasRenderingContext2D;
  const ramp = pen.createLinearGradient(0, 0, LEVELS + 1, 0);
  const stops = stopsOf(isSigned);
  stops.forEach((name, n) => {
    ramp.addColorStop(n / (stops.length - 1), themed(name));
  });
  MARKS.forEach((_, mark) => {
    pen.fillStyle = mark ? themed(`--mark-${String(mark)}`) : ramp;
    pen.fillRect(mark && LEVELS + mark, 0, mark ? 1 : LEVELS + 1, 1);
  });
  const { data } = pen.getImageData(0, 0, LEVELS + MARKS.length, 1);
  return Array.from({ length: data.length / 4 }, (_, n) => [...data.slice(4 * n, 4 * n + 3)] as Colour);
}

export function stopsOf(isSigned: boolean): string[] {
  return isSigned ? ["--negative", "--zero", "--positive"] : ["--zero", "--negative", "--brightest"];
}
