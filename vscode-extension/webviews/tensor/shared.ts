export interface Cell {
  row: number;
  column: number;
}

/** What the parts of the viewer have in common. */
export interface Shared {
  isShown: boolean;
  rows: number;
  columns: number;
  cursor: Cell;
  select(cell: Cell): void;
  say(text: string): void;
}
