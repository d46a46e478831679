/** Recipes that the page derives from the user's. */

import type { Catalog, Field } from "../../src/index.js";
import type { FieldRecipe, Recipe } from "../site.js";

const PREPARING_KEYS = [
  "turn",
  "flip",
  "channels",
  "prescale",
  "brighten",
  "resize",
  "filter",
  "fit",
  "layout",
  "augment",
];

/** The stored fields behind a field of a recipe. */
export function sourcesOf(name: string, keys: FieldRecipe, catalog: Catalog): Field[] {
  const names = keys.constant == null && keys.is == null ? [keys.from ?? name].flat() : [];
  const stored = (source: string) => catalog.fields.find((field) => field.name === source);
  return names.flatMap((source) => stored(source) ?? stored(catalog.groups?.[source]?.field ?? source) ?? []);
}

/** Chances become 0 where removing the key would change how pictures are prepared, or which statistics are needed. */
function steady(keys: FieldRecipe): FieldRecipe {
  const calm = { ...keys };
  if (keys.augment) calm.augment = { ...keys.augment, chance: 0 };
  if (keys.drop) calm.drop = { ...keys.drop, chance: 0 };
  if (keys.noise) calm.noise = null;
  if (keys.mask_tokens) Object.assign(calm, { mask_tokens: null, dtype: "int64" });
  // A table of ids need not list the texts that `choose` replaces.
  if (keys.choose && !keys.tokenize) calm.choose = null;
  // Without `resize`, a `filter` is refused once the crop is gone.
  if (keys.crop?.mode.startsWith("random")) Object.assign(calm, { crop: null }, keys.resize ? {} : { filter: null });
  return calm;
}

/**
 * The same samples without their random changes, or null if the recipe makes none. Those are `augment`, `drop`,
 * `noise`, `mask_tokens`, random crops, and `choose` unless the text is tokenised.
 */
export function withoutAugmentation(recipe: Recipe): Recipe | null {
  const isChanged = (keys: FieldRecipe) => Object.entries(steady(keys)).some(([key, value]) => value !== keys[key]);
  const isRandom = (part: Recipe) => Object.values(part.fields ?? {}).some(isChanged);
  const calm = <Part extends Recipe>(part: Part): Part => {
    const fields = Object.entries(part.fields ?? {}).map(([name, keys]) => [name, steady(keys)]);
    return isRandom(part) ? { ...part, fields: Object.fromEntries(fields) } : part;
  };
  if (![recipe, ...(recipe.datasets ?? [])].some(isRandom)) return null;
  return { ...calm(recipe), ...(recipe.datasets && { datasets: recipe.datasets.map(calm) }) };
}

/** One step of a stored picture, prepared as the recipe first prepares it. Null if the recipe does not read it. */
export function asPrepared(field: Field, recipe: Recipe, catalog: Catalog): FieldRecipe | null {
  if (!recipe.fields) return field.lengths?.length ? null : {};
  const [, keys] = Object.entries(recipe.fields).find(([name, it]) => sourcesOf(name, it, catalog)[0] === field) ?? [];
  if (!keys) return null;
  const calm = steady(keys);
  const kept = [...PREPARING_KEYS, ...(keys.fit === "square" || keys.fit === "contain" ? ["background"] : [])];
  return Object.fromEntries(kept.map((key) => [key, key === "filter" && !keys.resize ? null : (calm[key] ?? null)]));
}
