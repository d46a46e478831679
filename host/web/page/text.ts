/** Numbers and errors as people read them. */

import type { Range } from "./protocol.js";

const USUAL_DIGITS = 3;
const MOST_DIGITS = 17;

/** Values far from zero, such as times of day, get the digits that it takes to tell those of `range` apart. */
export function brief(value: number | bigint, range: Range = null): string {
  if (typeof value === "bigint" || Number.isSafeInteger(value) || !Number.isFinite(value)) return String(value);
  const spread = range && range[1] > range[0] ? range[1] - range[0] : 1;
  const shared = Math.max(Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(spread)), 0);
  return String(Number(value.toPrecision(Math.min(USUAL_DIGITS + shared, MOST_DIGITS))));
}

export function briefRange(range: Range): string {
  return range ? range.map((end) => brief(end, range)).join(" to ") : "no finite values";
}

export function counted(count: number | bigint, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${Number(count) === 1 ? "" : "s"}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
