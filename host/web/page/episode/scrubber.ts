/** Shows one episode's cameras in step with plots of its numbers, and nothing of another episode under its name. */

import { byId, element, say } from "../dom.js";
import { figure } from "../figures/figure.js";
import type { Failure, Jobs, Outcome } from "../protocol.js";
import { Runner } from "../runner.js";
import type { Server } from "../server.js";
import type { Store } from "../state.js";
import { plotted } from "./fields.js";
import { placeOf } from "./place.js";
import { mountPlayback } from "./playback.js";
import { episodePlot, type Plot } from "./plot.js";

type Request = Jobs["step"]["request"];

/** Equal for requests that are answered with the same plots. */
function plotsKey({ dataset, episode, plotted }: Request): string {
  return JSON.stringify([dataset, episode, plotted]);
}

export function mountScrubber(server: Server, store: Store): void {
  const slider = byId<HTMLInputElement>("step");
  const runner = new Runner(server, "step", finish);
  let latest: Request | null = null;
  /** Null while the present episode's plots have not come. */
  let plots: Plot[] | null = null;

  function ask(): void {
    const { dataset, datasetPosition, episode, step } = placeOf(server.site, store.state);
    const earlier = latest;
    const names = plotted(dataset, store.state.plots);
    latest = { dataset: datasetPosition, episode: episode.position, step, plotted: names, withPlots: false };
    if (earlier?.dataset !== latest.dataset || earlier.episode !== latest.episode) {
      const prefix = server.site.isMixture ? `${dataset.dataset} · ` : "";
      byId("episode-title").textContent = `${prefix}Episode ${episode.number}`;
      clear("Loading…");
      if (earlier) void server.probe();
    } else if (plotsKey(earlier) !== plotsKey(latest)) {
      plots = null;
    }
    latest.withPlots = plots === null;
    slider.max = String(episode.steps - 1);
    slider.value = String(step);
    byId("cameras").ariaBusy = "true";
    runner.ask(latest);
  }

  function clear(message: string): void {
    const placeholder = element("p", "placeholder", message);
    // What lies below would jump up and down with each episode.
    placeholder.style.height = `${byId("cameras").offsetHeight}px`;
    plots = null;
    byId("cameras").replaceChildren(placeholder);
    byId("plots").replaceChildren();
    byId("position").textContent = "";
    say("episode-error", null);
  }

  function finish(outcome: Outcome<"step">, request: Request): void {
    if (!latest || plotsKey(request) !== plotsKey(latest)) return;
    byId("cameras").ariaBusy = String(request !== latest);
    if ("reply" in outcome) show(outcome.reply, request);
    else showFailure(outcome.failure);
  }

  function showFailure({ kind, message }: Failure): void {
    store.set({ playing: false });
    clear(kind === "server" ? "Waiting for the server…" : "");
    say("episode-error", kind === "server" ? null : message);
  }

  function show(reply: Jobs["step"]["reply"], { step }: Request): void {
    const { dataset, episode } = placeOf(server.site, store.state);
    say("episode-error", null);
    byId("cameras").replaceChildren(...reply.cameras.map((view) => figure(view)));
    byId("cameras").style.setProperty("--rows", String(Math.ceil(reply.cameras.length / 2)));
    if (reply.plots && !plots) {
      plots = reply.plots.map((view) => episodePlot(view, (step) => store.goTo({ step })));
      byId("plots").replaceChildren(...plots.map((plot) => plot.figure));
    }
    // The cursor and the values move with the pictures, not ahead of them with the slider.
    for (const [position, values] of reply.values.entries()) plots?.[position]?.showValues(values);
    byId("plots").style.setProperty("--cursor", `${(100 * (step + 0.5)) / episode.steps}%`);
    const { fps } = dataset.catalog;
    byId("position").textContent = `step ${step} of ${episode.steps}${fps ? ` · ${(step / fps).toFixed(2)} s` : ""}`;
  }

  slider.oninput = () => store.goTo({ step: slider.valueAsNumber });
  store.watch(["dataset", "episode", "step", "plots"], ask);
  server.onReturn(() => {
    clear("Loading…");
    ask();
  });
  mountPlayback(server.site, store, () => runner.isBusy);
}
