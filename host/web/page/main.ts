/** The preview page: loads the site's description, and sets up each part. */

import { say } from "./dom.js";
import { mountCheck } from "./episode/check.js";
import { EpisodeList } from "./episode/list.js";
import { mountPicker } from "./episode/picker.js";
import { mountScrubber } from "./episode/scrubber.js";
import { mountKeys } from "./keys.js";
import { mountControls } from "./samples/controls.js";
import { Grid } from "./samples/grid.js";
import { Server } from "./server.js";
import { mountShell } from "./shell.js";
import { Store } from "./state.js";
import { messageOf } from "./text.js";

/** The scrubber and the check wait for the first samples, but no longer than this. */
const HEAD_START_MS = 2000;

async function main(): Promise<void> {
  const server = await Server.connect();
  const store = new Store();
  mountShell(server, store);
  mountControls(store);
  const list = new EpisodeList(server, store);
  const firstSamples = new Promise<void>((onShown) => {
    new Grid(server, store, {
      onShown,
      onRecipeError: async (message) => (await editor).showError(message),
      onDamage: (dataset, faults) => list.mark(dataset, faults),
    });
  });
  // The editor is most of the page's code. It loads while the grid's worker is already at work.
  const editor = import("./recipe/editor.js").then(({ Editor }) => new Editor(server.site, store));
  mountPicker(server.site, store);
  mountKeys(server.site, store, list, editor);
  await Promise.race([firstSamples, new Promise((resolve) => setTimeout(resolve, HEAD_START_MS))]);
  mountScrubber(server, store);
  mountCheck(server, list);
}

main().catch((error) => {
  say("summary", null);
  say("site-error", messageOf(error));
});
