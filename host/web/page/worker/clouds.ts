/** Turns rows of x, y and z, and perhaps of red, green and blue, into points to draw. */

import type { Values } from "../../src/index.js";
import { depthLevel } from "../depth-scale.js";
import type { Cloud, Range } from "../protocol.js";
import { joined, rangeOf, shareOf } from "../ranges.js";

export const MOST_POINTS = 8192;

/**
 * The steps share one frame and one scale of colours, so that what moves between them is seen to. Points without
 * colours of their own are coloured by their height.
 */
export function cloudsOf(steps: Values[], width: number): Cloud[] {
  const pointsOf = (values: Values) => {
    const count = values.length / width;
    const kept = Math.min(count, MOST_POINTS);
    const pointAt = (row: number) => Array.from({ length: width }, (_, at) => Number(values[row * width + at]));
    const points = Array.from({ length: kept }, (_, at) => pointAt(Math.floor((at * count) / kept)));
    return points.filter((point) => point.slice(0, 3).every(Number.isFinite));
  };
  const clouds = steps.map(pointsOf);
  const all = clouds.flat();
  const ranges = Array.from({ length: width }, (_, axis) => rangeOf(all.map((point) => point[axis] ?? NaN)));
  const centre = ranges.slice(0, 3).map((range) => (range ? (range[0] + range[1]) / 2 : 0));
  const centred = (point: number[]) => centre.map((middle, axis) => (point[axis] ?? 0) - middle);
  const radius = rangeOf(all.map((point) => Math.hypot(...centred(point))))?.[1] || 1;
  const levels = levelRange(joined(...ranges.slice(3)));
  const colourOf = (point: number[]) =>
    width > 3
      ? point.slice(3).map((value) => 255 * shareOf(value, levels))
      : [0, 1, 2].map((channel) => depthLevel(shareOf(point[2] ?? 0, ranges[2] ?? null), channel));
  return clouds.map((points) => ({
    places: Float32Array.from(points.flatMap(centred), (offset) => offset / radius),
    colours: Uint8ClampedArray.from(points.flatMap(colourOf)),
  }));
}

/** Colours are stored from 0 to 1 or to 255. Others have been normalised, and are stretched over their own range. */
function levelRange(range: Range): Range {
  if (!range || range[0] < 0 || range[1] > 255) return range;
  return [0, range[1] > 1 ? 255 : 1];
}
