/** The fields that are shown one step at a time: pictures, depth, point clouds and token grids. */

import { entry } from "../../src/error.js";
import { type Catalog, type Field, open } from "../../src/index.js";
import type { Dataset } from "../../src/site/description.js";
import { hasRows, storedAppearance } from "../episode/fields.js";
import type { View } from "../protocol.js";
import { type FieldRecipe, membersOf, type Recipe } from "../site.js";
import { entriesOf } from "./entries.js";
import { asPrepared } from "./recipes.js";
import type { Sources } from "./sources.js";
import { viewOf } from "./views.js";

const CAMERA_WIDTH = 320;

export interface Camera {
  field: Field;
  at(step: number): Promise<View>;
}

export function camerasOf(sources: Sources, position: number, episode: number): Camera[] {
  const dataset = entry(sources.site.datasets, position, "dataset");
  const catalog = oneEpisode(dataset, episode);
  const source = sources.of(position, { ...dataset.catalog, fields: catalog.fields });

  return dataset.catalog.fields.flatMap((field) => {
    const keys = dataset.live
      ? liveKeys(field)
      : exportedKeys(field, dataset, sources.site.description.recipe, position);
    if (!keys) return [];
    const mayEndEarly = field.lengths?.length ? { offsets: [0], pad: "zero" } : {};
    const recipe = { fields: { [field.name]: { ...mayEndEarly, ...keys } } };
    const opening = open(catalog, recipe, source);
    const at = async (step: number) => {
      const feed = await opening;
      const { reads, token } = feed.plan(0, 0, feed.order({ shuffle: false, start: step, count: 1 }));
      const batch = await feed.assemble({ reads: reads.map((read) => ({ ...read, episode })), token });
      const entries = entriesOf(batch, 0, feed.outputs, recipe, catalog);
      return viewOf(
        entry(
          entries,
          entries.findIndex(({ output }) => output.name === field.name),
          "field",
        ),
      );
    };
    return [{ field, at }];
  });
}

/** In its stored order, sample k is step k. */
function oneEpisode({ catalog, live }: Dataset, episode: number): Catalog {
  const only = <T>(list: T[] = []) => list.slice(episode, episode + 1);
  const fields = catalog.fields.map((field) => ({ ...(live ? byFrames(field) : field), lengths: only(field.lengths) }));
  return { episodes: only(catalog.episodes), fields };
}

/** Rows come an episode at a time, which is too much of a depth map. A picture comes a step at a time. */
function byFrames(field: Field): Field {
  if (field.kind === "picture" || storedAppearance(field) !== "depth") return field;
  return { ...field, kind: "picture", shape: [...field.shape.slice(0, 2), 1] };
}

/** Null for a field that is plotted instead. */
function liveKeys(field: Field): FieldRecipe | null {
  const appearance = storedAppearance(field);
  if (appearance === "numbers") return null;
  const [height, width] = field.shape;
  if (!height || !width) return { resize: [0.75 * CAMERA_WIDTH, CAMERA_WIDTH], fit: "cover" };
  // Resized depth would have values, and so a scale, that the stored one has not.
  if (appearance !== "picture" || width <= CAMERA_WIDTH) return {};
  return { resize: [Math.ceil((height * CAMERA_WIDTH) / width), CAMERA_WIDTH] };
}

/** Null also for a field that the export does not hold. */
function exportedKeys(field: Field, dataset: Dataset, recipe: Recipe, position: number): FieldRecipe | null {
  if (field.kind === "picture")
    return asPrepared(field, entry(membersOf(recipe), position, "dataset"), dataset.catalog);
  return storedAppearance(field) !== "numbers" && hasRows(dataset, field) ? {} : null;
}
