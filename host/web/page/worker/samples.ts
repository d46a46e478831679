/** The job that makes a stretch of the shuffled order, as `epifeed sample` does. */

import { entry } from "../../src/error.js";
import { type Batch, type Catalog, digest, EpifeedError, type Feed, open, type Read } from "../../src/index.js";
import type { Jobs, Lane, Sample } from "../protocol.js";
import { membersOf } from "../site.js";
import { counted } from "../text.js";
import { entriesOf, isSame } from "./entries.js";
import { withoutAugmentation } from "./recipes.js";
import type { Sources } from "./sources.js";
import { viewOf } from "./views.js";

const MOST_RUNS = 256;

export async function drawSamples(
  { resolved, seed, epoch, start, count, before }: Jobs["samples"]["request"],
  site: Sources,
): Promise<Jobs["samples"]["reply"]> {
  const { recipe, positions } = resolved;
  const catalogs = [resolved.catalog].flat();
  const sources = positions.map((position, member) => site.of(position, catalogs[member]));
  const feed = await open(resolved.catalog, recipe, sources);
  const total = BigInt(feed.samples);
  if (start >= total) {
    throw new EpifeedError("data", `An epoch has ${counted(total, "sample")}, so none is at position ${start}.`);
  }
  const picks = feed.order({ seed, epoch, shuffle: true, start, count: Math.min(count, Number(total - start)) });
  const batch = await feed.assemble(feed.plan(seed, epoch, picks));

  const calm = withoutAugmentation(recipe);
  // Without their crops, the datasets of a mixture may differ in shape. There is then nothing to compare with.
  const calmFeed = calm && (await open(resolved.catalog, calm, sources).catch(nullIfRefused));
  const calmBatch = before ? await calmFeed?.assemble(calmFeed.plan(seed, epoch, picks)) : undefined;

  const samples = picks.map((pick, row): Sample => {
    const member = Number(batch.dataset_index && recipe.datasets ? batch.dataset_index.values[row] : 0);
    const catalog = entry(catalogs, member, "dataset");
    const entries = (of: Batch, { outputs }: Feed) =>
      entriesOf(of, row, outputs, entry(membersOf(recipe), member, "dataset"), catalog);
    const { reads } = feed.plan(seed, epoch, [pick]);
    const steps = batch.frame_index?.values ?? [];
    const clips = steps.length / picks.length;
    const number = Number(batch.episode_index?.values[row]);
    const isChanged = (name: string) => calmBatch && !isSame(batch, calmBatch, name, row);
    const earlier = calmFeed && calmBatch ? entries(calmBatch, calmFeed) : [];
    return {
      position: start + BigInt(row),
      dataset: entry(positions, member, "dataset"),
      episode: reads[0]?.episode ?? catalog.episodes.findIndex((episode) => episode.number === number),
      anchors: Array.from({ length: Math.min(clips, MOST_RUNS) }, (_, clip) => Number(steps[row * clips + clip])),
      lanes: lanesOf(reads, feed, catalog),
      fields: entries(batch, feed).map((after) => {
        const plain = earlier.find(({ output: { name } }) => name === after.output.name && isChanged(name));
        return { after: viewOf(after), before: plain ? viewOf(plain) : null };
      }),
    };
  });
  return { samples, total, digest: digest(batch), isAugmented: calmFeed !== null, outputs: feed.outputs };
}

function nullIfRefused(error: unknown): null {
  if (error instanceof EpifeedError && error.kind === "recipe") return null;
  throw error;
}

function lanesOf(reads: Read[], feed: Feed, catalog: Catalog): Lane[] {
  const lanes = new Map<string, Lane>();
  for (const { input, start, count } of [...reads].sort((a, b) => a.start - b.start)) {
    const field = catalog.fields[feed.inputs[input]?.field ?? -1];
    if (!field || field.per_episode || field.name === "task") continue;
    const lane = lanes.get(field.name) ?? { field: field.name, runs: [] };
    lanes.set(field.name, lane);
    const last = lane.runs.at(-1);
    if (last && start <= last[0] + last[1]) last[1] = Math.max(last[1], start + count - last[0]);
    else if (lane.runs.length < MOST_RUNS) lane.runs.push([start, count]);
  }
  return [...lanes.values()];
}
