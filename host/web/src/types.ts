/** The documents and records at the boundary. wit/epifeed.wit describes their keys. */

export type Dtype = "bool" | `${"int" | "uint"}${8 | 16 | 32 | 64}` | `float${16 | 32 | 64}` | "text";

/** A u64. Past `Number.MAX_SAFE_INTEGER` it must be a bigint. */
export type Whole = number | bigint;

export interface Catalog {
  episodes: Episode[];
  fields: Field[];
  fps?: number | null;
  unavailable?: Record<string, string>;
  names?: string[];
  valid_steps?: [number, number][][];
  /** Named parts of vectors, which a recipe may name in place of a field. `stop` is excluded. */
  groups?: Record<string, { field: string; start: number; stop: number }>;
}

export interface Episode {
  /** The stored number, which samples report as `episode_index`. */
  number: number;
  steps: number;
}

export interface Field {
  name: string;
  dtype: Dtype;
  /** Of one step. A picture's is height, width, channels. */
  shape: number[];
  kind?: "array" | "picture" | { labels: string[] };
  names?: string[];
  lengths?: number[];
  has_final_row?: boolean;
  per_episode?: boolean;
  wordings?: (string | string[])[][];
}

/** A stream of rows that the source supplies. */
export interface Input {
  /** A position in a mixture's `datasets`, or else 0. */
  dataset: number;
  /** A position in that dataset's fields. */
  field: number;
  /** Null where rows vary in length. */
  row_bytes: number | null;
  /** Null unless the rows are prepared pictures. Opaque, and equal for equal preparations. */
  picture: string | null;
}

/** One value of a sample. */
export interface Output {
  name: string;
  dtype: Dtype;
  /** Without the batch axis. */
  shape: number[];
  /** The order of a picture's last three axes. */
  picture: "hwc" | "chw" | null;
}

/** A stretch of an epoch's order. */
export interface Stretch {
  /** Default 0. */
  seed?: Whole;
  /** Default 0. */
  epoch?: Whole;
  /** Default true. */
  shuffle?: boolean;
  /** Default 0. */
  start?: Whole;
  count: number;
}

/** One place in an epoch's order. */
export interface Pick {
  sample: number;
  occurrence: number;
}

/** Consecutive rows of one input, all inside one episode. */
export interface Read {
  /** A position in the feed's inputs. */
  input: number;
  /** A position in the episodes of the input's dataset. */
  episode: number;
  start: number;
  count: number;
}

export interface Plan {
  reads: Read[];
  /** Opaque. Any feed opened on the same catalog and recipe can assemble it. */
  token: Uint8Array;
}

/** A picture as its decoder left it. */
export interface Frame {
  /** Size, pixel encoding and orientation. */
  format: object;
  planes: { bytes: Uint8Array; stride: number }[];
}

/** Where a feed gets its data. Fields and episodes are positions in the catalog. Several calls run at once. */
export interface Source {
  /** Little-endian, row-major. A label is a u32. For free text `count` is 1, and the row is its UTF-8. */
  rows(field: number, episode: number, start: number, count: number): Promise<Uint8Array>;
  /** Needed for pictures, unless there is `prepared`. */
  frame?(field: number, episode: number, step: number): Promise<Frame>;
  /** A row that `Feed.prepare` made earlier. Used in place of `frame`. */
  prepared?(input: Input, episode: number, step: number): Promise<Uint8Array>;
}
