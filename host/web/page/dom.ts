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
  byId(id).textContent = message;
  byId(id).hidden = message === null;
}

/** Places a child across part of its parent's width. Both ends are shares of it. */
export function across<Placed extends HTMLElement>(child: Placed, from: number, to: number): Placed {
  child.style.left = `${100 * from}%`;
  child.style.width = `${100 * (to - from)}%`;
  return child;
}
