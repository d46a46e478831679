/** Cuts long series down to what a plot can draw, and loses no extreme. */

import type { Values } from "../../src/index.js";
import type { Band, Line, Mark, ViewOf } from "../protocol.js";
import { rangeOf } from "../ranges.js";

/** Each keeps two points. */
const MOST_BUCKETS = 512;

export interface Series {
  name: string;
  /** Row-major. There may be fewer rows than `steps`. */
  values: Values;
  width: number;
  steps: number;
  /** Of the dimensions. */
  names: string[];
  /** The dimensions that count. */
  real: number[];
}

export function linesOf(series: Series, mostLines: number, marks: Mark[] = []): ViewOf<"lines"> {
  const { name, values, width, steps, names, real } = series;
  let unusual = 0;
  const lineOf = (dimension: number): Line => {
    const column = Float64Array.from({ length: values.length / width }, (_, row) => {
      return Number(values[row * width + dimension]);
    });
    for (const value of column) if (!Number.isFinite(value)) unusual++;
    return { name: names[dimension] ?? (width > 1 ? `dimension ${dimension}` : name), dimension, points: thin(column) };
  };
  const lines: Line[] = [];
  let range = rangeOf([]);
  for (const dimension of real) {
    const line = lineOf(dimension);
    range = rangeOf([...(range ?? []), ...line.points.map(([, value]) => value)]);
    if (lines.length < mostLines) lines.push(line);
  }
  const notes = [
    ...notDrawn(real.length - lines.length),
    ...(real.length < width ? [`${width - real.length} masked`] : []),
    ...(unusual && range ? [`${unusual.toLocaleString("en")} not finite`] : []),
  ];
  return { name, notes, kind: "lines", lines, steps, bands: bandsOf(marks), range };
}

/** The least and the greatest value of each bucket, at their own steps. A bucket with no finite value is a gap. */
function thin(column: Float64Array): Line["points"] {
  const buckets = column.length > 2 * MOST_BUCKETS ? MOST_BUCKETS : column.length;
  const edge = (bucket: number) => Math.floor((bucket * column.length) / buckets);
  return Array.from({ length: buckets }).flatMap((_, bucket): Line["points"] => {
    const first = edge(bucket);
    const values = column.subarray(first, edge(bucket + 1));
    const ends = rangeOf(values)?.map((value): [number, number] => [first + values.indexOf(value), value]);
    return ends ? ends.sort(([one], [other]) => one - other).slice(values.length > 1 ? 0 : 1) : [[first, NaN]];
  });
}

export function bandsOf(marks: Mark[]): Band[] {
  const bands: Band[] = [];
  marks.forEach((mark, at) => {
    const last = bands.at(-1);
    if (last?.stop === at && last.mark === mark) last.stop++;
    else if (mark) bands.push({ mark, start: at, stop: at + 1 });
  });
  return bands;
}

export function notDrawn(count: number): string[] {
  return count > 0 ? [`${count.toLocaleString("en")} more not drawn`] : [];
}
