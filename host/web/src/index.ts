/**
 * epifeed's core for browsers and Node. The component decides every value; this package fetches the rows that it
 * asks for and converts arguments and results.
 *
 *     const feed = await open(catalog, recipe, source);
 *     const picks = feed.order({ seed: 7, count: 8 });
 *     const batch = await feed.assemble(feed.plan(7, 0, picks));
 *
 * On a robot, `loadProcessor` takes a file that a loader saved, and needs no dataset.
 */

export { type Batch, digest, type Tensor, type Values } from "./batch.js";
export { EpifeedError } from "./error.js";
export { type Feed, open } from "./feed.js";
export { parseJson, toJson } from "./json.js";
export { type Given, loadProcessor, type Numbers, type Processor } from "./processor.js";
export type { MixtureSite, Site, SiteDataset, SiteEpisode } from "./site/description.js";
export { siteSource } from "./site/source.js";
export type * from "./types.js";
