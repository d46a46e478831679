/** The scrubber's job. It samples in stored order from a catalog of one episode, where sample k is step k. */

import { type Field, open, type Site, type Source } from "../../src/index.js";
import type { FieldRecipe, Jobs, Recipe, View } from "../protocol.js";
import { asPrepared } from "./recipes.js";
import { isGrid, viewsOf } from "./views.js";

const CAMERA_WIDTH = 320;
const PLOT_POINTS = 512;
const MOST_PLOTS = 6;
const MOST_PLOTTED_VALUES = 256;
const BOOKKEEPING = /(^|[_./])(index|timestamps?)$/;
const LEADING = /state|action|qpos/;

type Sampling = (step: number) => Promise<View[]>;

let current: { episode: number; sample: Sampling } | undefined;

export async function showStep(
  { episode, step, withPlots }: Jobs["step"]["request"],
  site: Site,
  source: Source,
): Promise<Jobs["step"]["reply"]> {
  if (current?.episode !== episode) {
    const fields = site.catalog.fields.map((field) => [field, stepKeys(field, site)] as const);
    current = { episode, sample: await openEpisode(site, source, episode, fields) };
  }
  return { views: await current.sample(step), plots: withPlots ? await plots(site, source, episode) : null };
}

/** Null for a field that is not shown step by step. */
function stepKeys(field: Field, site: Site): FieldRecipe | null {
  if (field.kind !== "picture") return isGrid(field.dtype, field.shape) ? {} : null;
  if (!site.live) return asPrepared(field, site.recipe as Recipe, site.catalog);
  const [height, width] = field.shape;
  if (!height || !width) return { resize: [0.75 * CAMERA_WIDTH, CAMERA_WIDTH], fit: "cover" };
  return width > CAMERA_WIDTH ? { resize: [Math.ceil((height * CAMERA_WIDTH) / width), CAMERA_WIDTH] } : {};
}

/** One sample, whose window spans the episode. */
async function plots(site: Site, source: Source, episode: number): Promise<View[]> {
  const steps = site.catalog.episodes[episode]?.steps ?? 0;
  const points = Math.min(steps, PLOT_POINTS);
  const offsets = Array.from({ length: points }, (_, point) => Math.floor((point * steps) / points));
  const isPlotted = ({ name, kind, dtype, shape, per_episode }: Field) =>
    kind !== "picture" &&
    dtype !== "text" &&
    !(per_episode || isGrid(dtype, shape) || BOOKKEEPING.test(name)) &&
    shape.reduce((a, b) => a * b, 1) <= MOST_PLOTTED_VALUES;
  const rank = ({ name }: { name: string }) => (LEADING.test(name) ? 0 : 1);
  const chosen = site.catalog.fields.filter(isPlotted).sort((a, b) => rank(a) - rank(b));
  const fields = chosen.slice(0, MOST_PLOTS).map((field) => [field, { offsets, dtype: "float32" }] as const);
  const views = await (await openEpisode(site, source, episode, fields))(0);
  return views.filter((view) => view.kind === "lines").sort((a, b) => rank(a) - rank(b));
}

async function openEpisode(
  site: Site,
  source: Source,
  episode: number,
  wanted: (readonly [Field, FieldRecipe | null])[],
): Promise<Sampling> {
  const only = <T>(list: T[] = []) => list.slice(episode, episode + 1);
  const catalog = {
    episodes: only(site.catalog.episodes),
    fields: site.catalog.fields.map((field) => ({ ...field, lengths: only(field.lengths) })),
  };
  const fields = wanted.flatMap(([{ name, lengths }, keys]) => {
    const mayEndEarly = lengths?.length ? { offsets: [0], pad: "zero" } : {};
    return keys ? [[name, { ...mayEndEarly, ...keys }] as const] : [];
  });
  if (!fields.length) return async () => [];
  const recipe = { fields: Object.fromEntries(fields) };
  const feed = await open(catalog, recipe, source);
  return async (step) => {
    const { reads, token } = feed.plan(0, 0, feed.order({ shuffle: false, start: step, count: 1 }));
    const batch = await feed.assemble({ reads: reads.map((read) => ({ ...read, episode })), token });
    return viewsOf(batch, 0, feed.outputs, recipe, catalog);
  };
}
