/** Turns a recipe's text into what the component takes. */

import { EpifeedError, entry } from "../../src/error.js";
import { parseJson } from "../../src/json.js";
import type { Server } from "../server.js";
import type { Recipe, Resolved, Site } from "../site.js";
import { messageOf } from "../text.js";
import { isJson } from "./syntax.js";

/** Null stands for the recipe that is served, as it was resolved then. */
export async function resolve(server: Server, text: string | null, signal: AbortSignal): Promise<Resolved> {
  const { site } = server;
  if (text === null) return served(site);
  if (!site.description.live) return inExport(site, text);
  return server.fetchJson("resolve", { method: "POST", headers: { "X-Epifeed": "1" }, body: text, signal });
}

function served({ description, datasets }: Site): Resolved {
  const { catalog, recipe, refusal, positions = [...datasets.keys()], exclusions = [], warnings = [] } = description;
  if (refusal) throw new EpifeedError(refusal.kind, refusal.message);
  return { catalog, recipe, positions, exclusions, warnings };
}

/** There is no server to settle anything, so the text goes to the core as it is. */
function inExport({ datasets, isMixture }: Site, text: string): Resolved {
  const recipe = parseRecipe(text);
  if (Array.isArray(recipe.datasets) !== isMixture) {
    throw new EpifeedError("recipe", `datasets: this is the export of ${isMixture ? "a mixture" : "one dataset"}`);
  }
  const positionOf = (keys: { path: string } | null, member: number) => {
    const path = keys?.path;
    const position = datasets[member]?.dataset === path ? member : datasets.findIndex((it) => it.dataset === path);
    if (position < 0)
      throw new EpifeedError("recipe", `datasets[${member}]: path: this export does not hold that dataset`);
    return position;
  };
  const positions = recipe.datasets?.map(positionOf) ?? [0];
  const catalogs = positions.map((position) => entry(datasets, position, "dataset").catalog);
  return {
    catalog: isMixture ? catalogs : entry(catalogs, 0, "catalog"),
    recipe,
    positions,
    exclusions: [],
    warnings: [],
  };
}

function parseRecipe(text: string): Recipe {
  if (!isJson(text)) throw new EpifeedError("recipe", "an export reads no TOML; write the recipe as a JSON object");
  try {
    return parseJson(text) as Recipe;
  } catch (error) {
    throw new EpifeedError("recipe", `not valid JSON: ${messageOf(error)}`);
  }
}
