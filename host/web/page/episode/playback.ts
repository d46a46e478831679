/** Advances the step by the clock while the state says so. */

import { byId } from "../dom.js";
import type { Site } from "../site.js";
import type { Store } from "../state.js";
import { placeOf } from "./place.js";

const USUAL_FPS = 10;
const TICK_MS = 10;

/** Steps are skipped for as long as `isBehind`. */
export function mountPlayback(site: Site, store: Store, isBehind: () => boolean): void {
  let ticking: ReturnType<typeof setInterval> | undefined;
  byId("play").onclick = () => store.set({ playing: !store.state.playing });

  store.watch(["playing"], () => {
    clearInterval(ticking);
    byId("play").textContent = store.state.playing ? "Pause" : "Play";
    if (!store.state.playing) return;
    const { dataset, episode, step } = placeOf(site, store.state);
    const last = episode.steps - 1;
    const first = step === last ? 0 : step;
    const began = performance.now();
    ticking = setInterval(() => {
      if (isBehind()) return;
      const due = first + Math.floor(((dataset.catalog.fps ?? USUAL_FPS) * (performance.now() - began)) / 1000);
      store.set({ step: Math.min(due, last), playing: due < last });
    }, TICK_MS);
  });
}
