/** What the page and its workers say to each other. Replies are small whatever the recipe, so drawing them is quick. */

import type { Output } from "../src/index.js";
import type { Resolved, Site } from "./site.js";

/** Why a step, a value or a token is not the stored one. */
export type Mark = "pad" | "dropped" | "masked" | "absent" | null;

/** The least and the greatest finite value. Null if there is none. */
export type Range = [low: number, high: number] | null;

/** One of the steps that are drawn of a window. */
export interface Drawn {
  mark: Mark;
  /** Its position in the window, if other steps are left out. */
  position: number | null;
}

export interface Raster {
  width: number;
  height: number;
  rgba: Uint8ClampedArray<ArrayBuffer>;
}

/** Three numbers a point in each. The places lie in the unit ball. */
export interface Cloud {
  places: Float32Array;
  colours: Uint8ClampedArray;
}

export interface Line {
  name: string;
  /** A position in a step's values. */
  dimension: number;
  /** A value that is not finite breaks the line. */
  points: [step: number, value: number][];
}

/** Neighbouring steps or values with one mark. `stop` is excluded. */
export interface Band {
  mark: Mark;
  start: number;
  stop: number;
}

/** One field of one sample, step or episode. `notes` say what is left out or odd. */
export type View = { name: string; notes: string[] } & (
  | { kind: "pictures" | "tokens"; frames: (Raster & Drawn)[] }
  | { kind: "depth"; frames: (Raster & Drawn)[]; range: Range }
  | { kind: "cloud"; frames: (Cloud & Drawn)[] }
  | { kind: "lines"; lines: Line[]; steps: number; bands: Band[]; range: Range }
  | { kind: "bars"; values: number[]; names: string[]; bands: Band[]; range: Range }
  | { kind: "words"; words: { text: string; mark: Mark }[] }
  | { kind: "broken"; message: string }
);

export type ViewOf<Kind> = Extract<View, { kind: Kind }>;

/** The stretches of an episode that a sample reads of one stored field, as first step and count. */
export interface Lane {
  field: string;
  runs: [number, number][];
}

export interface Sample {
  position: bigint;
  /** A position in the site. */
  dataset: number;
  /** A position in that dataset's catalog. */
  episode: number;
  anchors: number[];
  lanes: Lane[];
  /** `before` is null where augmentation changed nothing. */
  fields: { after: View; before: View | null }[];
}

export interface Jobs {
  samples: {
    request: { resolved: Resolved; seed: bigint; epoch: bigint; start: bigint; count: number; before: boolean };
    reply: {
      samples: Sample[];
      total: bigint;
      digest: string;
      isAugmented: boolean;
      outputs: Output[];
    };
  };
  step: {
    request: { dataset: number; episode: number; step: number; plotted: string[]; withPlots: boolean };
    reply: {
      cameras: View[];
      plots: View[] | null;
      /** For each plotted field, its values at the step. Empty where it has none. */
      values: (number | bigint)[][];
    };
  };
}

export type Job = keyof Jobs;

export type Message = { site: Site } | { [J in Job]: { job: J; request: Jobs[J]["request"] } }[Job];

/** "server" says nothing of the recipe or the data. After a "crash" the worker's component cannot be used again. */
export interface Failure {
  kind: "recipe" | "data" | "server" | "crash";
  message: string;
}

export type Outcome<J extends Job> = { reply: Jobs[J]["reply"] } | { failure: Failure };
