/** Making elements. Strings only ever become text nodes or attribute values. */

type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | boolean | undefined>;

function filled<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) {
      element.setAttribute(name, String(value));
    }
  }
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

export function html<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, attributes: Attributes, ...children: Child[]) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(tag: Tag, attributes: Attributes, ...children: Child[]) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(text: string, title: string, press: () => unknown): HTMLButtonElement {
  const element = html("button", { title }, text);
  element.addEventListener("click", press);
  return element;
}

/** Acts on Enter. */
export function field(label: string, placeholder: string, use: (text: string) => unknown): HTMLInputElement {
  const input = html("input", { "aria-label": label, title: label, placeholder, spellcheck: "false" });
  input.addEventListener("keydown", ({ key }) => key === "Enter" && use(input.value));
  return input;
}

export function checkbox(text: string, checked: boolean, use: (isOn: boolean) => unknown): HTMLLabelElement {
  const input = html("input", { type: "checkbox", checked });
  input.addEventListener("change", () => use(input.checked));
  return html("label", {}, input, text);
}

export function select(label: string, options: string[][], value: string, use: (value: string) => unknown) {
  const choices = options.map(([key, text]) => html("option", { value: key, selected: key === value }, text));
  const element = html("select", { "aria-label": label }, ...choices);
  element.addEventListener("change", () => use(element.value));
  return element;
}

/** Keys that act wherever nothing is being typed. */
export function shortcuts(target: HTMLElement, keys: Record<string, (event: KeyboardEvent) => unknown>): void {
  target.addEventListener("keydown", (event) => {
    const isTaken = (event.target as Element).matches(
      event.key === "Enter" || event.key === " " ? "input, select, button" : "input:not([type=checkbox]), select",
    );
    const act = Object.hasOwn(keys, event.key) ? keys[event.key] : undefined;
    if (act && !(isTaken || event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      act(event);
    }
  });
}

/** A press that has not moved is a click. */
export function draggable(target: HTMLElement, move: (x: number, y: number) => void): void {
  let distance = 0;
  target.addEventListener("pointerdown", () => (distance = 0));
  target.addEventListener("pointermove", ({ buttons, movementX, movementY }) => {
    if (buttons === 1 && (distance += Math.hypot(movementX, movementY)) > 4) {
      move(movementX, movementY);
    }
  });
  target.addEventListener(
    "click",
    (event) => {
      if (distance > 4) {
        event.stopImmediatePropagation();
      }
    },
    true,
  );
}

export function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(value, high));
}

export function statusLine(): HTMLElement {
  const status = html("div", { class: "status", role: "status" });
  window.addEventListener("unhandledrejection", ({ reason }) => {
    status.textContent = `This could not be drawn: ${String(reason)}`;
  });
  return status;
}
