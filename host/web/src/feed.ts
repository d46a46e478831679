/** A sampler of the component, joined to a source of rows. */

import { type Batch, toBatch } from "./batch.js";
import { call, load, start } from "./core.js";
import { EpifeedError, entry } from "./error.js";
import { toJson } from "./json.js";
import type { Catalog, Frame, Input, Output, Pick, Plan, Read, Source, Stretch, Whole } from "./types.js";

/** Reads that one `assemble` has under way. It bounds the decoded frames held at once. */
const READS_AT_ONCE = 6;

/**
 * A recipe bound to its data. Each feed has its own instance of the component. After a trap (a
 * `WebAssembly.RuntimeError`, as when memory runs out) that feed is of no more use, and others are unaffected.
 * A feed does not offer the component's `substitute`.
 */
export interface Feed {
  /** In an epoch. */
  readonly samples: number;
  readonly inputs: Input[];
  readonly outputs: Output[];
  /** Positions past the epoch's end wrap to its start. */
  order(stretch: Stretch): Pick[];
  /** Says which rows a batch of these picks needs. */
  plan(seed: Whole, epoch: Whole, picks: Pick[]): Plan;
  /** Turns a frame into the row of a picture input. Nothing is drawn, so the row may be kept. */
  prepare(input: number, frame: Frame): Uint8Array;
  /** Gets one read's rows from the source, with pictures prepared. */
  read(read: Read): Promise<Uint8Array>;
  /** Gets the plan's rows from the source and builds the batch. */
  assemble(plan: Plan): Promise<Batch>;
}

/** The bindings would wrap a number that is out of range, and so give another stream without a word. */
function unsigned(what: string, value: Whole, bits = 64): bigint {
  if (typeof value === "bigint" || Number.isSafeInteger(value)) {
    const whole = BigInt(value);
    if (BigInt.asUintN(bits, whole) === whole) return whole;
  }
  const hint = bits > 53 ? ", and a bigint from 2^53" : "";
  throw new RangeError(`${what} must be a whole number from 0 to 2^${bits} - 1${hint}, not ${value}`);
}

/** Maps a few items at a time, and starts no more once one has failed. */
async function mapFew<T, U>(items: T[], action: (item: T) => Promise<U>): Promise<U[]> {
  const results = new Array<U>(items.length);
  const queue = items.entries();
  let failed = false;
  const work = async () => {
    try {
      for (const [position, item] of queue) {
        if (failed) return;
        results[position] = await action(item);
      }
    } catch (error) {
      failed = true;
      throw error;
    }
  };
  await Promise.all(Array.from({ length: READS_AT_ONCE }, work));
  return results;
}

/**
 * Binds a recipe to a catalog, or throws an EpifeedError. No data is read here, so the recipe must give its
 * statistics as literal values, and `episodes` in place of filters on tasks or columns. A mixture takes lists, with
 * a catalog and a source for each of its `datasets`.
 */
export async function open(catalog: Catalog | Catalog[], recipe: object, source: Source | Source[]): Promise<Feed> {
  const catalogs = [catalog].flat();
  const sources = [source].flat();
  if (sources.length !== catalogs.length) {
    const counts = `${catalogs.length} catalogs and ${sources.length} sources`;
    throw new EpifeedError("recipe", `datasets: a mixture needs a source for each catalog, and there are ${counts}`);
  }
  await load();
  const sampler = call(() => start().sampling.Sampler.open(toJson(catalog), toJson(recipe)));
  const { samples, inputs, outputs }: { samples: number; inputs: Input[]; outputs: Output[] } = JSON.parse(
    sampler.describe(),
  );

  const feed: Feed = {
    samples,
    inputs,
    outputs,

    order({ seed = 0, epoch = 0, shuffle = true, start = 0, count }) {
      const picks = sampler.order(
        unsigned("seed", seed),
        unsigned("epoch", epoch),
        shuffle,
        unsigned("start", start),
        Number(unsigned("count", count, 32)),
      );
      return picks.map((pick) => ({ sample: Number(pick.sample), occurrence: Number(pick.occurrence) }));
    },

    plan(seed, epoch, picks) {
      const wide = picks.map((pick) => ({
        sample: unsigned("sample", pick.sample),
        occurrence: unsigned("occurrence", pick.occurrence),
      }));
      const { reads, token } = call(() => sampler.plan(unsigned("seed", seed), unsigned("epoch", epoch), wide));
      return { reads: reads.map((read) => ({ ...read, start: Number(read.start) })), token };
    },

    prepare(input, { format, planes }) {
      return call(() => sampler.prepare(input, { format: toJson(format), planes }));
    },

    async read({ input: position, episode, start, count }) {
      const input = entry(inputs, position, "input");
      const source = entry(sources, input.dataset, "dataset");
      if (input.picture === null) return source.rows(input.field, episode, start, count);
      if (source.prepared) return source.prepared(input, episode, start);
      if (source.frame) return feed.prepare(position, await source.frame(input.field, episode, start));
      const { name } = entry(entry(catalogs, input.dataset, "dataset").fields, input.field, "field");
      throw new EpifeedError("data", `"${name}" holds pictures, so the source needs frame() or prepared()`);
    },

    async assemble({ reads, token }) {
      const rows = await mapFew(reads, feed.read);
      const tensors = call(() => sampler.assemble(token, rows));
      return toBatch(tensors);
    },
  };
  return feed;
}
