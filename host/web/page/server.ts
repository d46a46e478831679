/** What the page itself asks of the site. Rows and pictures are fetched by the workers. */

import { parseJson } from "../src/json.js";
import type { Site } from "../src/site.js";
import type { Resolved } from "./protocol.js";

export async function fetchJson<Body>(url: string, options?: RequestInit): Promise<Body> {
  const response = await fetch(url, options).catch(() => {
    throw new Error(`${url} could not be fetched. Is the server still running?`);
  });
  if (!response.ok) throw new Error((await response.text()) || `${url}: status ${response.status}`);
  return parseJson(await response.text()) as Body;
}

/** Turns a recipe's text into what the component takes. Null stands for the recipe that is served. */
export async function resolve(site: Site, text: string | null, signal: AbortSignal): Promise<Resolved> {
  if (text === null) return { catalog: site.catalog, recipe: site.recipe };
  if (site.live) return fetchJson("resolve", { method: "POST", headers: { "X-Epifeed": "1" }, body: text, signal });
  if (!text.trimStart().startsWith("{")) throw new Error("an export reads no TOML; write the recipe as a JSON object");
  return { catalog: site.catalog, recipe: parseJson(text) as object };
}
