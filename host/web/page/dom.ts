/** Making and finding elements. Strings only ever become text nodes, so a dataset's text cannot become markup. */

type Child = Node | string | null;

export function element<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, classes: string, ...children: Child[]) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children.filter((child) => child !== null));
  return made;
}

export function shape(tag: string, attributes: Record<string, string | number>, tooltip?: string): SVGElement {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  if (tooltip !== undefined) made.appendChild(shape("title", {})).append(tooltip);
  return made;
}

/** A long name that may wrap after its separators. */
export function breakable(name: string): Child[] {
  return name.split(/(?<=[._/])/).flatMap((part) => [part, element("wbr", "")]);
}

export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found as Found;
}

/** Shows a message, or with null hides its element. */
export function say(id: string, message: string | null): void {
  // A screen reader would read an alert out again.
  if (byId(id).textContent !== message) byId(id).textContent = message;
  byId(id).hidden = message === null;
}

/** Places a child across part of its parent's width. Both ends are shares of it. */
export function across<Placed extends HTMLElement>(child: Placed, from: number, to: number): Placed {
  child.style.left = `${100 * from}%`;
  child.style.width = `${100 * (to - from)}%`;
  return child;
}

/** Makes a button copy the text of `source`. */
export function copying(button: HTMLElement, source: HTMLElement): HTMLElement {
  button.onclick = () => {
    getSelection()?.selectAllChildren(source);
    // There is no clipboard on a plain HTTP address other than loopback, where the selection has to do.
    void navigator.clipboard?.writeText(source.textContent);
  };
  return button;
}

/** Follows a drag that begins on `handle` to its end, even off the element or after it has been replaced. */
export function onDrag(handle: HTMLElement, begin: (first: PointerEvent) => (event: PointerEvent) => void): void {
  handle.onpointerdown = (first) => {
    if (first.button !== 0) return;
    const follow = begin(first);
    const drag = new AbortController();
    const { signal } = drag;
    follow(first);
    addEventListener("pointermove", (event) => event.pointerId === first.pointerId && follow(event), { signal });
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => drag.abort(), { signal });
  };
}
