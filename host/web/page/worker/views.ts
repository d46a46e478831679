/** Chooses how each field of a finished sample is shown, and cuts it down to what can be drawn. */

import type { Values } from "../../src/index.js";
import { appearanceOf } from "../appearance.js";
import type { Drawn, Mark, View } from "../protocol.js";
import { rangeOf } from "../ranges.js";
import { brief } from "../text.js";
import { cloudsOf, MOST_POINTS } from "./clouds.js";
import { bandsOf, linesOf, notDrawn } from "./curves.js";
import { type Entry, part } from "./entries.js";
import { depthLevels, levelsOf, paintPicture, paintTokens, type ToLevel } from "./rasters.js";

const MOST = { rasters: 16, clouds: 4, lines: 64, bars: 256, words: 32, letters: 1000 };
/** The label of a token that is not hidden. */
const UNCHOSEN = -100n;

export function viewOf(entry: Entry): View {
  const view = unmarkedView(entry);
  return { ...view, notes: [...markNotes(entry.marks), ...view.notes] };
}

function unmarkedView(entry: Entry): View {
  const { output, keys, sources, values, shape, marks, labels } = entry;
  if (values.length === 0) return { name: output.name, notes: ["empty"], kind: "words", words: [] };
  if (labels || keys.tokenize) return tokens(entry);
  const names = [output.name, ...sources.map((field) => field.name)];
  // A normalised picture is still what its stored dtype says.
  const dtype = output.picture ? (sources[0]?.dtype ?? output.dtype) : output.dtype;
  const hwc = output.picture === "chw" ? [...shape.slice(1), ...shape.slice(0, 1)] : shape;
  switch (appearanceOf(names, dtype, hwc, output.picture !== null)) {
    case "picture":
      return pictures(entry, levelsOf(values, output.dtype, dtype, keys));
    case "depth":
      return depth(entry);
    case "cloud":
      return clouds(entry);
    case "tokens":
      return tokens(entry);
    case "numbers":
      if (output.dtype === "text" || values.length === 1 || output.name === "variant_index") return words(entry);
      return marks.length > 1 ? lines(entry) : bars(entry);
  }
}

/** A window may have too many steps to show each one's mark. */
function markNotes(marks: Mark[]): string[] {
  if (marks[0] === "absent") return ["absent"];
  const padded = marks.filter((mark) => mark === "pad").length;
  return padded && marks.length > 1 ? [`${padded} of ${marks.length} steps padded`] : [];
}

/** At most so many steps, evenly spread from the first to the last. */
function spread(marks: Mark[], most: number): (Drawn & { step: number })[] {
  const isThinned = marks.length > most;
  return Array.from({ length: Math.min(marks.length, most) }, (_, at) => {
    const step = isThinned ? Math.round((at * (marks.length - 1)) / (most - 1)) : at;
    return { step, mark: marks[step] ?? null, position: isThinned ? step : null };
  });
}

function pictures({ output, values, shape, marks }: Entry, toLevel: ToLevel) {
  const frames = spread(marks, MOST.rasters).map((drawn) => ({
    ...paintPicture(part(values, drawn.step, marks.length), shape, output.picture === "chw", toLevel),
    ...drawn,
  }));
  return { name: output.name, notes: notDrawn(marks.length - frames.length), kind: "pictures" as const, frames };
}

function depth(entry: Entry): View {
  const range = rangeOf(entry.values);
  return { ...pictures(entry, depthLevels(range)), kind: "depth", range };
}

function clouds({ output, values, shape: [points = 0, width = 3], marks }: Entry): View {
  const steps = spread(marks, MOST.clouds);
  const made = cloudsOf(
    steps.map(({ step }) => part(values, step, marks.length)),
    width,
  );
  const frames = steps.flatMap((drawn, at) => (made[at] ? [{ ...made[at], ...drawn }] : []));
  const count = `${points > MOST_POINTS ? `${MOST_POINTS.toLocaleString("en")} of ` : ""}${points.toLocaleString("en")}`;
  return {
    name: output.name,
    notes: [...notDrawn(marks.length - steps.length), `${count} points`],
    kind: "cloud",
    frames,
  };
}

/** A grid a step, or where a step is a row or one token, a single grid for all steps. */
function tokens({ output, values, shape, marks, mask, labels }: Entry): View {
  const gridMarks = shape.length > 1 ? marks : [null];
  const grids = gridMarks.length;
  const cells = values.length / grids;
  const aStep = values.length / marks.length;
  const width = grids === 1 && (shape.length === 0 || cells === shape[0]) ? Math.min(cells, 32) : (shape.at(-1) ?? 1);
  const frames = spread(gridMarks, MOST.rasters).map((drawn) => {
    const markOf = (cell: number): Mark => {
      const at = drawn.step * cells + cell;
      if (labels && labels[at] !== UNCHOSEN) return "masked";
      if (mask && !mask[at % mask.length]) return "pad";
      return shape.length > 1 ? null : (marks[Math.floor(at / aStep)] ?? null);
    };
    return { ...paintTokens(part(values, drawn.step, grids), width, markOf), ...drawn };
  });
  return { name: output.name, notes: notDrawn(grids - frames.length), kind: "tokens", frames };
}

function words({ output, values, marks }: Entry): View {
  const aStep = values.length / marks.length;
  const each = Array.from({ length: values.length }, (_, at) => marks[Math.floor(at / aStep)] ?? null);
  const shown = spread(each, MOST.words).map(({ step, mark }) => {
    const value = values[step];
    return { text: typeof value === "number" ? brief(value) : String(value).slice(0, MOST.letters), mark };
  });
  return { name: output.name, notes: notDrawn(values.length - shown.length), kind: "words", words: shown };
}

function lines({ output, values, marks, mask, names }: Entry): View {
  const width = values.length / marks.length;
  const real = [...Array(width).keys()].filter((dimension) => !mask || mask[dimension]);
  return linesOf({ name: output.name, values, width, steps: marks.length, names, real }, MOST.lines, marks);
}

function bars({ output, values, marks, mask, names }: Entry): View {
  const shown = Array.from({ length: Math.min(values.length, MOST.bars) }, (_, at) => Number(values[at]));
  const bands = bandsOf(shown.map((_, at) => (mask && !mask[at] ? "masked" : (marks[0] ?? null))));
  const range = rangeOf(mask?.some(Boolean) ? unmasked(values, mask) : values);
  return {
    name: output.name,
    notes: notDrawn(values.length - shown.length),
    kind: "bars",
    values: shown,
    names,
    bands,
    range,
  };
}

function* unmasked(values: Values, mask: Values): Iterable<number> {
  for (let at = 0; at < values.length; at++) if (mask[at]) yield Number(values[at]);
}
