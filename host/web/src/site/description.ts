/** The documents in which `epifeed preview` describes what it serves or has exported. */

import { type EpifeedError, entry } from "../error.js";
import type { Catalog } from "../types.js";

/** What site.json says, whatever the number of datasets. */
interface SiteHead {
  version: 1;
  /** False in an export. */
  live: boolean;
  /** Tells this site from another at the same address. */
  stamp?: string;
  dataset: string;
  recipe_file: string | null;
  recipe_text: string;
  /** Resolved: what `open` takes with `catalog`. */
  recipe: object;
  /** Why the recipe cannot be opened since it was changed on disk. `recipe` is then null. */
  refusal?: Pick<EpifeedError, "kind" | "message">;
}

/** What a request needs to know of its site. */
export type SiteIdentity = Pick<SiteHead, "live" | "stamp">;

export interface SiteDataset {
  dataset: string;
  format: string;
  /** Those that can be fetched. */
  episodes: SiteEpisode[];
  /** The prepared pictures that an export holds. */
  inputs?: { field: number; picture: string }[];
  /** The fields whose rows an export holds. */
  columns?: number[];
}

/** The contents of site.json. Read it with `parseJson`, since a recipe can hold 64-bit integers. */
export interface Site extends SiteHead, SiteDataset {
  catalog: Catalog;
}

/** The contents of site.json where the recipe is a mixture. */
export interface MixtureSite extends SiteHead {
  catalog: Catalog[];
  datasets: SiteDataset[];
}

export interface SiteEpisode {
  /** In the catalog. */
  position: number;
  number: number;
  steps: number;
  name: string | null;
  task: string | null;
}

/** A dataset of a site, with all that it takes to read it. */
export interface Dataset extends SiteDataset {
  catalog: Catalog;
  live: boolean;
  /** What its files' paths begin with. */
  folder: string;
}

export function datasetsOf(site: Site | MixtureSite): Dataset[] {
  const { live } = site;
  if (!("datasets" in site)) return [{ ...site, folder: "" }];
  return site.datasets.map((dataset, position) => {
    return { ...dataset, catalog: entry(site.catalog, position, "catalog"), live, folder: `datasets/${position}/` };
  });
}
