/** Chooses how each field of a finished sample is shown, and cuts it down to what can be drawn. */

import type { Batch, Catalog, Dtype, Output, Tensor, Values } from "../../src/index.js";
import type { FieldRecipe, Mark, Recipe, View } from "../protocol.js";
import { brief } from "../text.js";
import { levelsOf, paintPicture, paintTokens } from "./rasters.js";
import { sourcesOf } from "./recipes.js";

const MOST = { rasters: 16, lines: 64, points: 1024, bars: 256, words: 32, letters: 1000 };
const COMPANION = /^(.*)_(is_pad|is_dropped|mask|labels)$/s;
const INDICES = ["episode_index", "frame_index"];
/** The label of a token that is not hidden. */
const UNCHOSEN = -100n;

/** One field of one sample, with the tensors that mark its parts. */
interface Entry {
  output: Output;
  keys: FieldRecipe;
  values: Values;
  /** The shape of one step. */
  shape: number[];
  /** One for each step, through all clips. */
  marks: Mark[];
  mask: Values | undefined;
  labels: Values | undefined;
}

export function isGrid(dtype: Dtype, shape: number[]): boolean {
  return dtype.includes("int") && shape.length === 2;
}

function part(values: Values, index: number, parts: number): Values {
  const from = (index * values.length) / parts;
  const to = ((index + 1) * values.length) / parts;
  return Array.isArray(values) ? values.slice(from, to) : values.subarray(from, to);
}

function rowOf(tensor: Tensor | undefined, row: number): Values | undefined {
  return tensor && part(tensor.values, row, tensor.shape[0] ?? 1);
}

function upTo<T>(count: number, most: number, make: (index: number) => T): T[] {
  return Array.from({ length: Math.min(count, most) }, (_, index) => make(index));
}

export function isSame(one: Batch, other: Batch, name: string, row: number): boolean {
  const a = rowOf(one[name], row) ?? [];
  const b = rowOf(other[name], row) ?? [];
  if (a.length !== b.length) return false;
  for (let at = 0; at < a.length; at++) if (!Object.is(a[at], b[at])) return false;
  return true;
}

export function viewsOf(batch: Batch, row: number, outputs: Output[], recipe: Recipe, catalog: Catalog): View[] {
  const listed = new Set(recipe.fields ? Object.keys(recipe.fields) : catalog.fields.map((field) => field.name));
  const isCompanion = (name: string) => !listed.has(name) && Object.hasOwn(batch, COMPANION.exec(name)?.[1] ?? "");
  const shown = outputs.filter(({ name }) => !INDICES.includes(name) && !isCompanion(name));
  return shown.map((output) => {
    const { name } = output;
    const companion = (suffix: string) => (isCompanion(name + suffix) ? batch[name + suffix] : undefined);
    const pads = rowOf(companion("_is_pad"), row);
    const drops = rowOf(companion("_is_dropped"), row);
    const keys = recipe.fields?.[name] ?? {};
    const entry: Entry = {
      output,
      keys,
      values: rowOf(batch[name], row) ?? [],
      shape: output.shape.slice((companion("_is_pad")?.shape.length ?? 1) - 1),
      marks: upTo(pads?.length ?? 1, Infinity, (step) => (pads?.[step] ? "pad" : drops?.[step] ? "dropped" : null)),
      mask: rowOf(companion("_mask"), row),
      labels: rowOf(companion("_labels"), row),
    };
    const sources = sourcesOf(name, keys, catalog);
    if (output.picture) return pictures(entry, sources[0]?.dtype ?? output.dtype);
    if (entry.labels || keys.tokenize || isGrid(output.dtype, entry.shape)) return tokens(entry);
    if (output.dtype === "text" || entry.values.length === 1 || name === "variant_index") return words(entry);
    const stored = sources.flatMap((field) => field.names ?? []);
    const isGroup = [keys.from ?? name].flat().some((source) => !sources.some((field) => field.name === source));
    const isRearranged = isGroup || keys.slots || keys.dimensions || keys.poses;
    const isNamed = !isRearranged && sources.every((field) => field.names?.length);
    return (entry.marks.length > 1 ? lines : bars)(entry, isNamed ? stored : []);
  });
}

function pictures({ output, keys, values, shape, marks }: Entry, stored: Dtype): View {
  const toLevel = levelsOf(values, output.dtype, stored, keys);
  const rasters = upTo(marks.length, MOST.rasters, (step) => ({
    ...paintPicture(part(values, step, marks.length), shape, output.picture === "chw", toLevel),
    mark: marks[step] ?? null,
  }));
  return { name: output.name, kind: "pictures", rasters, more: marks.length - rasters.length };
}

/** A grid a step, or where a step is a row or one token, a single grid for all steps. */
function tokens({ output, values, shape, marks, mask, labels }: Entry): View {
  const grids = shape.length > 1 ? marks.length : 1;
  const cells = values.length / grids;
  const aStep = values.length / marks.length;
  const width = grids === 1 && (shape.length === 0 || cells === shape[0]) ? Math.min(cells, 32) : (shape.at(-1) ?? 1);
  const rasters = upTo(grids, MOST.rasters, (grid) => {
    const markOf = (cell: number): Mark => {
      const at = grid * cells + cell;
      if (labels && labels[at] !== UNCHOSEN) return "masked";
      if (mask && !mask[at % mask.length]) return "pad";
      return shape.length > 1 ? null : (marks[Math.floor(at / aStep)] ?? null);
    };
    const mark = shape.length > 1 ? (marks[grid] ?? null) : null;
    return { ...paintTokens(part(values, grid, grids), width, markOf), mark };
  });
  return { name: output.name, kind: "tokens", rasters, more: grids - rasters.length };
}

function words({ output, values, marks }: Entry): View {
  const shown = upTo(values.length, MOST.words, (at) => {
    const value = values[at];
    return typeof value === "number" ? brief(value) : String(value).slice(0, MOST.letters);
  });
  const more = values.length - shown.length;
  return { name: output.name, kind: "words", words: shown, marks: marks.slice(0, MOST.words), more };
}

function lines({ output, values, marks, mask }: Entry, names: string[]): View {
  const width = values.length / marks.length;
  const points = Math.min(marks.length, MOST.points);
  const steps = upTo(points, points, (point) => Math.floor((point * marks.length) / points));
  const drawn = [];
  let real = 0;
  for (let dimension = 0; dimension < width; dimension++) {
    if ((mask && !mask[dimension]) || ++real > MOST.lines) continue;
    const name = names[dimension] ?? `dimension ${dimension}`;
    drawn.push({ name, values: steps.map((step) => Number(values[step * width + dimension])) });
  }
  const kept = steps.map((step) => marks[step] ?? null);
  return {
    name: output.name,
    kind: "lines",
    lines: drawn,
    marks: kept,
    masked: width - real,
    more: real - drawn.length,
  };
}

function bars({ output, values, marks, mask }: Entry, names: string[]): View {
  const shown = upTo(values.length, MOST.bars, (at) => Number(values[at]));
  const each = shown.map((_, at) => (mask && !mask[at] ? "masked" : (marks[0] ?? null)));
  return { name: output.name, kind: "bars", values: shown, marks: each, names, more: values.length - shown.length };
}
