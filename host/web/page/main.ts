/** The preview page: loads the site's description, and sets up each part. */

import type { Site } from "../src/site.js";
import { mountControls } from "./controls.js";
import { byId, say } from "./dom.js";
import { mountEditor } from "./editor.js";
import { mountEpisodes, variantsOf } from "./episodes.js";
import { mountGrid } from "./grid.js";
import { mountKeys } from "./keys.js";
import { mountScrubber } from "./scrubber.js";
import { fetchJson } from "./server.js";
import { Store } from "./state.js";
import { counted, messageOf } from "./text.js";

/** The scrubber and the check wait for the first samples, but no longer than this. */
const HEAD_START_MS = 2000;

function showHeader(site: Site): void {
  const steps = site.episodes.reduce((sum, episode) => sum + episode.steps, 0);
  const episodes = new Set(site.episodes.map(({ number }) => number)).size;
  const facts = [site.format, counted(episodes, "episode"), counted(steps, "step")];
  if (variantsOf(site) > 1) facts.push(counted(variantsOf(site), "variant"));
  if (site.catalog.fps) facts.push(`${Number(site.catalog.fps.toFixed(2))} fps`);
  if (!site.live) facts.push("exported");
  document.title = `${site.dataset} · epifeed`;
  byId("dataset").textContent = site.dataset;
  byId("summary").textContent = facts.join(" · ");
}

async function main(): Promise<void> {
  const site = await fetchJson<Site>("site.json");
  if (site.version !== 1) throw new Error(`This page reads sites of version 1, and this one has ${site.version}.`);
  const store = new Store();
  showHeader(site);
  byId("panes").hidden = false;
  mountEditor(site.recipe_text, store);
  mountControls(store);
  const firstSamples = new Promise<void>((resolve) => mountGrid(site, store, resolve));
  const check = mountEpisodes(site, store);
  mountKeys(site, store);
  await Promise.race([firstSamples, new Promise((resolve) => setTimeout(resolve, HEAD_START_MS))]);
  mountScrubber(site, store);
  await check();
}

main().catch((error) => {
  say("summary", null);
  say("site-error", messageOf(error));
});
