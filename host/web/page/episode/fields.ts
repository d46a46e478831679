/** Which of a dataset's stored fields the episode pane shows step by step, and which it plots. */

import type { Field } from "../../src/index.js";
import type { Dataset } from "../../src/site/description.js";
import { type Appearance, appearanceOf } from "../appearance.js";

const USUAL_PLOTS = 6;
export const MOST_PLOTTED_VALUES = 256;
const BOOKKEEPING = /(^|[_./])(index|timestamps?)$/;
const LEADING = /state|action|qpos/;

export function storedAppearance({ name, dtype, shape, kind }: Field): Appearance {
  return appearanceOf([name], dtype, shape, kind === "picture");
}

export function valueCount({ shape }: Field): number {
  return shape.reduce((count, side) => count * side, 1);
}

/** An export leaves out large fields that its recipe does not read. */
export function hasRows(dataset: Dataset, field: Field): boolean {
  return dataset.columns?.includes(dataset.catalog.fields.indexOf(field)) ?? true;
}

/** States and actions come first. */
export function plottable({ catalog }: Dataset): Field[] {
  const rank = ({ name }: Field) => (LEADING.test(name) ? 0 : 1);
  const fields = catalog.fields.filter((field) => field.dtype !== "text" && storedAppearance(field) === "numbers");
  return fields.sort((a, b) => rank(a) - rank(b));
}

/** The names of those that the user has picked. Before that, the first few that are worth a plot. */
export function plotted(dataset: Dataset, picked: string[] | null): string[] {
  const fields = plottable(dataset).filter((field) => hasRows(dataset, field));
  const isUsual = (field: Field) =>
    !field.per_episode && !BOOKKEEPING.test(field.name) && valueCount(field) <= MOST_PLOTTED_VALUES;
  const chosen = picked ? fields.filter(({ name }) => picked.includes(name)) : fields.filter(isUsual);
  return chosen.slice(0, picked ? undefined : USUAL_PLOTS).map(({ name }) => name);
}
