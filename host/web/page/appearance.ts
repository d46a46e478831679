/** Guesses what an array of numbers depicts, from its names, dtype and the shape of one step. Datasets do not say. */

import type { Dtype } from "../src/index.js";

export type Appearance = "picture" | "depth" | "cloud" | "tokens" | "numbers";

const DEPTH_NAME = /depth|disparity/i;
const CLOUD_NAME = /point|cloud|pcd|xyz/i;
/** Without a telling name. Fewer rows of 3 or 6 are likelier to be joints or a chunk of actions. */
const FEWEST_POINTS = 256;
/** Without a telling name. Token grids and matrices are no larger. */
const LONGEST_GRID_SIDE = 64;

/**
 * A picture's `shape` is height, width and channels.
 *
 * - Depth has one channel, and `depth` or `disparity` in its name. Without such a name, it is a picture of over 8 bits,
 *   or a float or uint16 array with both sides over 64.
 * - A cloud is rows of 3 or 6 floats, with a telling name or at least 256 rows.
 * - Any other 2-D array of integers is tokens.
 */
export function appearanceOf(names: string[], dtype: Dtype, shape: number[], isPicture: boolean): Appearance {
  const [rows = 0, columns = 0, channels = 1] = shape;
  const isNamed = (pattern: RegExp) => names.some((name) => pattern.test(name));
  const isFloat = dtype.startsWith("float");
  const hasOneChannel = shape.length === 2 || (shape.length === 3 && channels === 1);
  if (isPicture) return channels === 1 && (dtype !== "uint8" || isNamed(DEPTH_NAME)) ? "depth" : "picture";
  if (dtype === "text" || shape.includes(0)) return "numbers";
  const hasPoints = isFloat && shape.length === 2 && (columns === 3 || columns === 6);
  if (hasPoints && (rows >= FEWEST_POINTS || isNamed(CLOUD_NAME))) return "cloud";
  const isLarge = Math.min(rows, columns) > LONGEST_GRID_SIDE && (isFloat || dtype === "uint16");
  if (hasOneChannel && (isLarge || isNamed(DEPTH_NAME))) return "depth";
  return dtype.includes("int") && shape.length === 2 ? "tokens" : "numbers";
}
