/** The job that makes a stretch of the shuffled order, as `epifeed sample` does. */

import { type Catalog, digest, EpifeedError, type Feed, open, type Read, type Source } from "../../src/index.js";
import type { Jobs, Lane, Sample } from "../protocol.js";
import { counted } from "../text.js";
import { withoutAugmentation } from "./recipes.js";
import { isSame, viewsOf } from "./views.js";

const MOST_RUNS = 256;

export async function drawSamples(
  { catalog, recipe, seed, epoch, start, count, before }: Jobs["samples"]["request"],
  source: Source,
): Promise<Jobs["samples"]["reply"]> {
  const feed = await open(catalog, recipe, source);
  const total = BigInt(feed.samples);
  if (start >= total) {
    throw new EpifeedError("data", `An epoch has ${counted(total, "sample")}, so none is at position ${start}.`);
  }
  const picks = feed.order({ seed, epoch, shuffle: true, start, count: Math.min(count, Number(total - start)) });
  const batch = await feed.assemble(feed.plan(seed, epoch, picks));

  const calm = withoutAugmentation(recipe);
  const calmFeed = before && calm ? await open(catalog, calm, source) : null;
  const calmBatch = await calmFeed?.assemble(calmFeed.plan(seed, epoch, picks));

  const samples = picks.map((pick, row): Sample => {
    const { reads } = feed.plan(seed, epoch, [pick]);
    const steps = batch.frame_index?.values ?? [];
    const clips = steps.length / picks.length;
    const number = Number(batch.episode_index?.values[row]);
    const earlier = calmFeed && calmBatch ? viewsOf(calmBatch, row, calmFeed.outputs, recipe, catalog) : [];
    return {
      position: start + BigInt(row),
      episode: reads[0]?.episode ?? catalog.episodes.findIndex((episode) => episode.number === number),
      anchors: Array.from({ length: Math.min(clips, MOST_RUNS) }, (_, clip) => Number(steps[row * clips + clip])),
      lanes: lanesOf(reads, feed, catalog),
      fields: viewsOf(batch, row, feed.outputs, recipe, catalog).map((after) => {
        const isChanged = calmBatch && !isSame(batch, calmBatch, after.name, row);
        return { after, before: (isChanged && earlier.find((view) => view.name === after.name)) || null };
      }),
    };
  });
  return { samples, total, digest: digest(batch), isAugmented: calm !== null, outputs: feed.outputs };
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
