/** Plays one episode's cameras in step with plots of its numbers. */

import type { Site } from "../src/site.js";
import { byId, element, say } from "./dom.js";
import { figure } from "./figures.js";
import type { View } from "./protocol.js";
import { Runner } from "./runner.js";
import type { Store } from "./state.js";

const USUAL_FPS = 10;

/** The episode and step that the state names, or the nearest that the site has. */
export function placeOf(site: Site, store: Store) {
  const episode = site.episodes.find(({ position }) => position === store.state.episode) ?? site.episodes[0];
  if (!episode) throw new Error("The dataset has no episodes.");
  return { ...episode, step: Math.max(Math.min(store.state.step, episode.steps - 1), 0) };
}

export function mountScrubber(site: Site, store: Store): void {
  const slider = byId<HTMLInputElement>("step");
  const fps = site.catalog.fps ?? USUAL_FPS;
  let plotted: number | null = null;
  let playing: ReturnType<typeof setInterval> | null = null;

  const runner = new Runner(site, "step", (outcome, { episode, step }) => {
    say("episode-error", "failure" in outcome ? outcome.failure.message : null);
    byId("cameras").classList.toggle("stale", "failure" in outcome);
    if ("failure" in outcome) return pause();
    const { position, steps } = placeOf(site, store);
    if (episode !== position) return;
    byId("cameras").replaceChildren(...outcome.reply.views.map((view) => figure(view)));
    if (outcome.reply.plots && plotted !== episode) {
      byId("plots").replaceChildren(...outcome.reply.plots.map((view) => seekable(view, steps)));
      plotted = episode;
    }
    // The cursor moves with the pictures, not ahead of them with the slider.
    byId("plots").style.setProperty("--cursor", `${(100 * (step + 0.5)) / steps}%`);
    const seconds = site.catalog.fps ? ` · ${(step / fps).toFixed(2)} s` : "";
    byId("position").textContent = `step ${step} of ${steps}${seconds}`;
  });

  function seekable(view: View, steps: number): HTMLElement {
    const made = figure(view);
    made.querySelector(".plot")?.append(element("i", "cursor"));
    const seek = (event: PointerEvent) => {
      const { left, width } = made.getBoundingClientRect();
      if (event.buttons) goTo(Math.max(Math.floor((steps * (event.clientX - left)) / width), 0));
    };
    made.onpointerdown = seek;
    made.onpointermove = seek;
    return made;
  }

  function goTo(step: number): void {
    pause();
    store.set({ step });
  }

  function pause(): void {
    if (playing !== null) clearInterval(playing);
    playing = null;
    byId("play").textContent = "Play";
  }

  /** Keeps to the clock, and skips steps where pictures come too slowly. */
  function play(): void {
    const { position, steps, step } = placeOf(site, store);
    const first = step === steps - 1 ? 0 : step;
    const began = performance.now();
    byId("play").textContent = "Pause";
    playing = setInterval(() => {
      if (placeOf(site, store).position !== position) return pause();
      if (runner.isBusy) return;
      const due = first + Math.floor((fps * (performance.now() - began)) / 1000);
      if (due >= steps - 1) goTo(steps - 1);
      else store.set({ step: due });
    }, 10);
  }

  slider.oninput = () => goTo(slider.valueAsNumber);
  byId("play").onclick = () => (playing === null ? play() : pause());
  store.watch(["episode", "step"], () => {
    const { position, number, steps, step } = placeOf(site, store);
    byId("episode-title").textContent = `Episode ${number}`;
    slider.max = String(steps - 1);
    slider.value = String(step);
    runner.ask({ episode: position, step, withPlots: plotted !== position });
  });
}
