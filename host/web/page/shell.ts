/** What surrounds the panes: the header, the notice about the server, and a narrow window's tabs. */

import { byId, say } from "./dom.js";
import { variantsOf } from "./episode/place.js";
import type { Server } from "./server.js";
import type { Site } from "./site.js";
import { PANES, type Store } from "./state.js";
import { counted } from "./text.js";

const NOTICES = {
  present: null,
  lost: "The server does not answer. Is it still running? The page goes on as soon as it is back.",
  replaced: "The server has another dataset or recipe now. Reload the page to see it.",
};

export function mountShell(server: Server, store: Store): void {
  showHeader(server.site);

  const showConnection = () => {
    const isReplaced = server.connection === "replaced";
    say("site-error", NOTICES[server.connection]);
    byId("reload").hidden = !isReplaced;
    byId("tabs").hidden = isReplaced;
    byId("panes").hidden = isReplaced;
  };
  showConnection();
  server.watch(showConnection);
  byId("reload").onclick = () => location.reload();

  for (const pane of PANES) byId(`${pane}-tab`).onclick = () => store.set({ pane });
  store.watch(["pane"], () => {
    for (const pane of PANES) {
      byId(`${pane}-tab`).ariaPressed = String(pane === store.state.pane);
      byId(`${pane}-pane`).classList.toggle("chosen", pane === store.state.pane);
    }
  });
}

function showHeader({ description, datasets, isMixture }: Site): void {
  const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);
  const episodes = sum(datasets.map((dataset) => new Set(dataset.episodes.map(({ number }) => number)).size));
  const steps = sum(datasets.flatMap((dataset) => dataset.episodes.map((episode) => episode.steps)));
  const lone = isMixture ? undefined : datasets[0];
  const facts = [lone?.format ?? counted(datasets.length, "dataset"), counted(episodes, "episode")];
  facts.push(counted(steps, "step"));
  if (lone && variantsOf(lone) > 1) facts.push(counted(variantsOf(lone), "variant"));
  if (lone?.catalog.fps) facts.push(`${Number(lone.catalog.fps.toFixed(2))} fps`);
  if (!description.live) facts.push("exported");
  document.title = `${description.dataset} · epifeed`;
  byId("dataset").textContent = description.dataset;
  byId("summary").textContent = facts.join(" · ");
}
