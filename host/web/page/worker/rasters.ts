/** Turns finished tensors into colours, for looking at only. Nothing here reaches a sample or its digest. */

import type { Dtype, Values } from "../../src/index.js";
import { depthLevel } from "../depth-scale.js";
import type { Mark, Range, Raster } from "../protocol.js";
import { rangeOf, shareOf } from "../ranges.js";
import type { FieldRecipe } from "../site.js";

/** Larger pictures are thinned out. */
const LONGEST_SIDE = 640;
const MOST_TOKENS = 1 << 16;
const MARK_COLOURS = { masked: [20, 20, 28], dropped: [217, 70, 155], absent: [217, 70, 155], pad: [240, 214, 170] };

/** `channel` is the stored one, and `colour` counts through red, green and blue. */
export type ToLevel = (value: number, channel: number, colour: number) => number;

/** The stored values that the recipe's normalisation maps to 0 and to 1. */
function landmarks(keys: FieldRecipe, channel: number): [number, number] {
  const stats = keys.normalize ? (keys.stats ?? {}) : keys;
  const at = (key: string) => {
    const numbers = [stats[key]].flat(Infinity);
    return Number(numbers[channel % numbers.length]);
  };
  if (keys.normalize === "min-max") return [(at("min") + at("max")) / 2, at("max")];
  if (keys.normalize === "quantile") return [(at("q01") + at("q99")) / 2, at("q99")];
  return stats.mean == null ? [0, 1] : [at("mean"), at("mean") + at("std")];
}

/** Pictures that were 8-bit get their levels back. Others are stretched over their own range. */
export function levelsOf(values: Values, dtype: Dtype, stored: Dtype, keys: FieldRecipe): ToLevel {
  if (stored === "uint8" && !dtype.startsWith("float")) return (value) => value;
  if (stored === "uint8") {
    const channels = [0, 1, 2, 3].map((channel) => landmarks(keys, channel));
    return (value, channel) => {
      const ends = channels[channel] ?? [0, 1];
      return 255 * (ends[0] + value * (ends[1] - ends[0]));
    };
  }
  const range = rangeOf(values);
  return (value) => 255 * shareOf(value, range);
}

/** A value that is not finite is black. */
export function depthLevels(range: Range): ToLevel {
  return (value, _, colour) => (Number.isFinite(value) ? depthLevel(shareOf(value, range), colour) : 0);
}

export function paintPicture(values: Values, shape: number[], isChw: boolean, toLevel: ToLevel): Raster {
  const [rows = 1, columns = 1, channels = 1] = isChw ? [...shape.slice(1), shape[0]] : shape;
  const [pixelStride, channelStride] = isChw ? [1, rows * columns] : [channels, 1];
  const skip = Math.ceil(Math.max(rows, columns) / LONGEST_SIDE);
  const height = Math.ceil(rows / skip);
  const width = Math.ceil(columns / skip);
  const rgba = new Uint8ClampedArray(4 * height * width).fill(255);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const pixel = (y * columns + x) * skip * pixelStride;
      for (let colour = 0; colour < 3; colour++) {
        const channel = channels < 3 ? 0 : colour;
        rgba[4 * (y * width + x) + colour] = toLevel(Number(values[pixel + channel * channelStride]), channel, colour);
      }
    }
  }
  return { width, height, rgba };
}

/** Equal ids get equal colours and neighbouring ids distant ones. All are light, so that masked cells stand out. */
function colourOf(token: number): number[] {
  const turn = (token * 0.618034) % 1;
  const light = 160 + 45 * ((token * 0.754878) % 1);
  return [0, 1, 2].map((colour) => light + 50 * Math.cos(2 * Math.PI * (turn - colour / 3)));
}

export function paintTokens(values: Values, columns: number, markOf: (cell: number) => Mark): Raster {
  const cells = Math.min(values.length, MOST_TOKENS);
  const width = Math.min(Math.max(columns, 1), MOST_TOKENS);
  const height = Math.max(Math.ceil(cells / width), 1);
  const rgba = new Uint8ClampedArray(4 * height * width);
  for (let cell = 0; cell < cells; cell++) {
    const mark = markOf(cell);
    rgba.set([...(mark ? MARK_COLOURS[mark] : colourOf(Number(values[cell]))), 255], 4 * cell);
  }
  return { width, height, rgba };
}
