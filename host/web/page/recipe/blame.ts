/** Finds the line of a recipe that an error is about. */

import { type Path, spansOf } from "./spans.js";

const SYNTAX_ERROR = /^not valid (?:TOML|JSON): .*?\bline (\d+)/;
const OF_MEMBER = /^datasets\[(\d+)\](?: \(.*?\))?(?:: |\.)/;

/** Counted from 1. Null if the message names no part of the text. */
export function blamedLine(message: string, text: string): number | null {
  const stated = SYNTAX_ERROR.exec(message);
  const offset = stated ? null : blamedOffset(message, text);
  if (offset !== null) return text.slice(0, offset).split("\n").length;
  return stated && Number(stated[1]);
}

/** A message begins with a path of keys. It is about the key of the text that follows that path furthest. */
function blamedOffset(message: string, text: string): number | null {
  const [prefix = "", member] = OF_MEMBER.exec(message) ?? [];
  const subject = plain(message.slice(prefix.length).replace("unknown key ", ""));
  const isOwn = (path: Path) => path[0] === "datasets" && String(path[1]) === member;
  const spans = spansOf(text).filter(({ path }) => path.length > 0 && path.join() !== "fields");
  // A dataset of a mixture has its own keys, and then the shared ones.
  const own = spans.filter(({ path }) => isOwn(path)).map(({ path, from }) => ({ path: path.slice(2), from }));
  let best: { length: number; from: number } | null = null;
  for (const { path, from } of [...own, ...spans]) {
    const spelt = plain(path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`)).join("")).slice(1);
    const isOnPath = spelt === "" || (subject.startsWith(spelt) && !/[\w-]/.test(subject.charAt(spelt.length)));
    if (isOnPath && spelt.length > (best?.length ?? -1)) best = { length: spelt.length, from };
  }
  return best?.from ?? null;
}

/** Messages join keys with dots or colons, and quote some. */
function plain(path: string): string {
  return path.replaceAll(": ", ".").replace(/["`]/g, "");
}
