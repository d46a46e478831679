/** The extent of some values. */

import type { Range } from "./protocol.js";

export function rangeOf(values: Iterable<number | bigint | string>): Range {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    const number = Number(value);
    if (!Number.isFinite(number)) continue;
    if (number < low) low = number;
    if (number > high) high = number;
  }
  return low <= high ? [low, high] : null;
}

export function joined(...ranges: Range[]): Range {
  return rangeOf(ranges.flatMap((range) => range ?? []));
}

/** From 0 at the low end to 1 at the high one. A lone value lies in the middle. */
export function shareOf(value: number, range: Range): number {
  return range && range[1] > range[0] ? (value - range[0]) / (range[1] - range[0]) : 0.5;
}
