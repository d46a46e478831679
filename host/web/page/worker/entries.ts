/** Takes one sample out of a batch, and puts each field together with the tensors that mark its parts. */

import type { Batch, Catalog, Field, Output, Tensor, Values } from "../../src/index.js";
import type { Mark } from "../protocol.js";
import type { FieldRecipe, Recipe } from "../site.js";
import { sourcesOf } from "./recipes.js";

const COMPANION = /^(.*)_(is_pad|is_dropped|is_absent|mask|labels)$/s;
const INDICES = ["dataset_index", "episode_index", "frame_index"];

/** One field of one sample. */
export interface Entry {
  output: Output;
  keys: FieldRecipe;
  /** The stored fields behind it. */
  sources: Field[];
  /** Of its dimensions, if those are the stored ones. */
  names: string[];
  values: Values;
  /** The shape of one step. */
  shape: number[];
  /** One for each step, through all clips. */
  marks: Mark[];
  mask: Values | undefined;
  labels: Values | undefined;
}

export function part(values: Values, index: number, parts: number): Values {
  const from = (index * values.length) / parts;
  const to = ((index + 1) * values.length) / parts;
  return Array.isArray(values) ? values.slice(from, to) : values.subarray(from, to);
}

function rowOf(tensor: Tensor | undefined, row: number): Values | undefined {
  return tensor && part(tensor.values, row, tensor.shape[0] ?? 1);
}

export function isSame(one: Batch, other: Batch, name: string, row: number): boolean {
  const a = rowOf(one[name], row) ?? [];
  const b = rowOf(other[name], row) ?? [];
  if (a.length !== b.length) return false;
  for (let at = 0; at < a.length; at++) if (!Object.is(a[at], b[at])) return false;
  return true;
}

/** `recipe` and `catalog` are those of the sample's own dataset. */
export function entriesOf(batch: Batch, row: number, outputs: Output[], recipe: Recipe, catalog: Catalog): Entry[] {
  const listed = new Set(recipe.fields ? Object.keys(recipe.fields) : catalog.fields.map((field) => field.name));
  const isCompanion = (name: string) => !listed.has(name) && Object.hasOwn(batch, COMPANION.exec(name)?.[1] ?? "");
  const shown = outputs.filter(({ name }) => !INDICES.includes(name) && !isCompanion(name));
  return shown.map((output) => {
    const { name } = output;
    const companion = (suffix: string) => (isCompanion(name + suffix) ? batch[name + suffix] : undefined);
    const pads = rowOf(companion("_is_pad"), row);
    const drops = rowOf(companion("_is_dropped"), row);
    const isAbsent = rowOf(companion("_is_absent"), row)?.[0];
    const markOf = (step: number): Mark => (pads?.[step] ? "pad" : drops?.[step] ? "dropped" : null);
    const keys = recipe.fields?.[name] ?? {};
    const sources = sourcesOf(name, keys, catalog);
    return {
      output,
      keys,
      sources,
      names: dimensionNames(name, keys, sources),
      values: rowOf(batch[name], row) ?? [],
      shape: output.shape.slice((companion("_is_pad")?.shape.length ?? 1) - 1),
      marks: Array.from({ length: pads?.length ?? 1 }, (_, step) => (isAbsent ? "absent" : markOf(step))),
      mask: rowOf(companion("_mask"), row),
      labels: rowOf(companion("_labels"), row),
    };
  });
}

function dimensionNames(name: string, keys: FieldRecipe, sources: Field[]): string[] {
  const isGroup = [keys.from ?? name].flat().some((source) => !sources.some((field) => field.name === source));
  const isRearranged = isGroup || keys.slots || keys.dimensions || keys.poses;
  const isNamed = !isRearranged && sources.every((field) => field.names?.length);
  return isNamed ? sources.flatMap((field) => field.names ?? []) : [];
}
