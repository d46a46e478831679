/** What stands above the samples: the damaged episodes that they leave out, and the warnings that `sample` prints. */

import { byId, copying, element } from "../dom.js";
import { findingEntry } from "../findings.js";
import { isJson } from "../recipe/syntax.js";
import type { Server } from "../server.js";
import type { Exclusion, Finding, Resolved } from "../site.js";
import { counted } from "../text.js";

const MOST_FAULTS = 20;

let latest: Resolved | null = null;

/** `text` is the recipe as the user wrote it, which decides the form of the lines to copy. */
export function showExclusions(resolved: Resolved | null, text: string): void {
  const notice = (exclusion: Exclusion) =>
    exclusionNotice(exclusion, resolved?.recipe.datasets?.[exclusion.member]?.path, text);
  byId("exclusions").replaceChildren(...(resolved?.exclusions.map(notice) ?? []));
}

function exclusionNotice({ keys, faults }: Exclusion, dataset: string | undefined, text: string): HTMLElement {
  const lines = keys.map(([key, value]) => (isJson(text) ? `"${key}": ${value},` : `${key} = ${value}`));
  const code = element("code", "", lines.join("\n"));
  const damaged = `${counted(faults.length, "damaged episode")}${dataset ? ` of ${dataset}` : ""}`;
  const where = dataset ? `among the keys of ${dataset} in the recipe` : "at the top of the recipe";
  const advice = ` To do the same in training, put this ${where}, in place of any line with the same key:`;
  return element(
    "div",
    "notice",
    element("p", "", element("b", "", `The samples leave out ${damaged}.`), advice),
    element("div", "copyable", code, copying(element("button", "", "Copy"), code)),
    element("div", "findings", ...faults.slice(0, MOST_FAULTS).map(findingEntry)),
  );
}

/** Some warnings arise only as rows and pictures are read, so a live server is asked after each sampling. */
export async function showWarnings(server: Server, resolved: Resolved | null): Promise<void> {
  latest = resolved;
  const isAsked = server.site.description.live && server.connection === "present";
  const ofReading = isAsked ? await server.fetchJson<Finding[]>("warnings.json").catch(() => []) : [];
  if (latest !== resolved) return;
  const all = [...ofReading, ...(resolved?.warnings ?? [])];
  const distinct = [...new Map(all.map((warning) => [JSON.stringify(warning), warning])).values()];
  byId("warnings").hidden = distinct.length === 0;
  byId("warning-count").textContent = counted(distinct.length, "warning");
  byId("warning-list").replaceChildren(...distinct.map(findingEntry));
}
