/** The site in the form that the page works with, which is the same for one dataset and for a mixture. */

import type { Catalog } from "../src/index.js";
import { type Dataset, datasetsOf, type Site as LoneSite, type MixtureSite } from "../src/site/description.js";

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
  datasets?: (Recipe & { path: string })[] | null;
}

export interface Finding {
  severity: "fault" | "note";
  /** The dataset of a mixture that a warning is about. */
  subject?: string | null;
  episode: number | null;
  file: string | null;
  cause: string;
  remedy: string | null;
}

/** How the server got round the damaged episodes of one dataset. */
export interface Exclusion {
  /** A position in the recipe's `datasets`. */
  member: number;
  /** What the recipe must say to the same effect. The values are valid as TOML and as JSON. */
  keys: [key: string, value: string][];
  faults: Finding[];
}

export interface Resolved {
  catalog: Catalog | Catalog[];
  recipe: Recipe;
  /** For each of the recipe's datasets, its position in the site. */
  positions: number[];
  exclusions: Exclusion[];
  warnings: Finding[];
}

/** All of site.json. An export has only `warnings` of these further keys. */
export type Description = (LoneSite | MixtureSite) &
  Partial<Pick<Resolved, "positions" | "exclusions" | "warnings">> & {
    episode_layout?: string | null;
    /** Where the recipe's relative paths start from. */
    recipe_folder?: string;
  };

export interface Site {
  description: Description;
  datasets: Dataset[];
  isMixture: boolean;
}

export function siteOf(description: Description): Site {
  if (description.version !== 1) {
    throw new Error(`This page reads sites of version 1, and this one has ${description.version}.`);
  }
  return { description, datasets: datasetsOf(description), isMixture: "datasets" in description };
}

/** The recipe of each dataset. */
export function membersOf(recipe: Recipe): Recipe[] {
  return recipe.datasets ?? [recipe];
}
