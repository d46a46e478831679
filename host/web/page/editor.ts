/** The recipe's text, with its error shown at the line that it is about. */

import { savedName } from "./command.js";
import { byId, element, say } from "./dom.js";
import type { Store } from "./state.js";

const PAUSE_MS = 200;

export function mountEditor(served: string, store: Store): void {
  const area = byId<HTMLTextAreaElement>("recipe");
  let typing: ReturnType<typeof setTimeout> | undefined;
  area.oninput = () => {
    numberLines(area);
    clearTimeout(typing);
    typing = setTimeout(() => store.set({ recipe: area.value === served ? null : area.value }), PAUSE_MS);
  };
  byId("reset").onclick = () => {
    clearTimeout(typing);
    store.set({ recipe: null });
  };
  byId("save").onclick = () => {
    const href = URL.createObjectURL(new Blob([area.value]));
    Object.assign(element("a", ""), { href, download: savedName(area.value) }).click();
    URL.revokeObjectURL(href);
  };
  store.watch(["recipe"], () => {
    const text = store.state.recipe ?? served;
    if (area.value !== text) area.value = text;
    byId<HTMLButtonElement>("reset").disabled = store.state.recipe === null;
    numberLines(area);
  });
}

/** The area is as large as its text, so that it scrolls together with the numbers. */
function numberLines(area: HTMLTextAreaElement): void {
  const lines = area.value.split("\n");
  area.rows = lines.length;
  area.style.minWidth = `${lines.reduce((longest, line) => Math.max(longest, line.length), 0) + 4}ch`;
  if (byId("lines").childElementCount === lines.length) return;
  byId("lines").replaceChildren(...lines.map((_, index) => element("div", "", String(index + 1))));
}

export function showRecipeError(message: string | null): void {
  const area = byId<HTMLTextAreaElement>("recipe");
  say("recipe-error", message);
  area.ariaInvalid = String(message !== null);
  const faulty = message === null ? -1 : lineOf(message, area.value);
  for (const [index, line] of [...byId("lines").children].entries()) line.classList.toggle("faulty", index === faulty);
}

/** A syntax error names its line. Others begin with a path of keys, which is followed as far as it goes. */
function lineOf(message: string, text: string): number {
  const named = /\bline (\d+)/.exec(message);
  if (named) return Number(named[1]) - 1;
  const path = /^(?:[^\s:]+: )+/.exec(message)?.[0] ?? "";
  let found = -1;
  for (const key of path.match(/[\w-]+/g) ?? []) {
    const search = new RegExp(`(?<![\\w-])${key}(?=["']?\\s*[.=:\\]])`, "g");
    search.lastIndex = Math.max(found, 0);
    found = search.exec(text)?.index ?? found;
  }
  return found < 0 ? -1 : text.slice(0, found).split("\n").length - 1;
}
