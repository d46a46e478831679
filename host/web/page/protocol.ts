/** What the page and its workers say to each other. Replies are small whatever the recipe, so drawing them is quick. */

import type { Catalog, Output, Site } from "../src/index.js";

/** The keys of a resolved recipe that the page looks at. It passes the others on. */
export interface FieldRecipe {
  [key: string]: unknown;
  from?: string | string[] | null;
  crop?: { mode: string } | null;
  augment?: object | null;
  drop?: object | null;
  fit?: string | null;
  normalize?: string | null;
  stats?: Record<string, unknown> | null;
}

export interface Recipe {
  fields?: Record<string, FieldRecipe> | null;
}

export interface Resolved {
  catalog: Catalog;
  recipe: Recipe;
}

/** Why a step, a value or a token is not the stored one. */
export type Mark = "pad" | "dropped" | "masked" | null;

export interface Raster {
  width: number;
  height: number;
  rgba: Uint8ClampedArray<ArrayBuffer>;
  mark: Mark;
}

/** One field of one sample. `more` counts the steps, values or dimensions that are left out. */
export type View = { name: string; more: number } & (
  | { kind: "pictures" | "tokens"; rasters: Raster[] }
  | { kind: "lines"; lines: Line[]; marks: Mark[]; masked: number }
  | { kind: "bars"; values: number[]; marks: Mark[]; names: string[] }
  | { kind: "words"; words: string[]; marks: Mark[] }
);

export interface Line {
  name: string;
  values: number[];
}

/** The stretches of an episode that a sample reads of one stored field, as first step and count. */
export interface Lane {
  field: string;
  runs: [number, number][];
}

export interface Sample {
  position: bigint;
  /** A position in the catalog. */
  episode: number;
  anchors: number[];
  lanes: Lane[];
  /** `before` is null where augmentation changed nothing. */
  fields: { after: View; before: View | null }[];
}

export interface Jobs {
  samples: {
    request: Resolved & { seed: bigint; epoch: bigint; start: bigint; count: number; before: boolean };
    reply: {
      samples: Sample[];
      total: bigint;
      digest: string;
      isAugmented: boolean;
      outputs: Output[];
    };
  };
  step: {
    request: { episode: number; step: number; withPlots: boolean };
    reply: { views: View[]; plots: View[] | null };
  };
}

export type Job = keyof Jobs;

export type Message = { site: Site } | { [J in Job]: { job: J; request: Jobs[J]["request"] } }[Job];

/** After a "crash" the worker's component cannot be used again. */
export interface Failure {
  kind: "recipe" | "data" | "crash";
  message: string;
}

export type Outcome<J extends Job> = { reply: Jobs[J]["reply"] } | { failure: Failure };
