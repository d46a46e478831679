/** Keyboard shortcuts, and the list that explains them. */

import type { Site } from "../src/site.js";
import { byId, element } from "./dom.js";
import { placeOf } from "./scrubber.js";
import { type Store, whole } from "./state.js";

export function mountKeys(site: Site, store: Store): void {
  const press = (id: string) => () => byId(id).click();
  const count = (key: "seed" | "epoch") => (by: number) =>
    store.set({ [key]: whole(String(store.state[key] + BigInt(by))) ?? store.state[key] });
  const moveStep = (by: number) => store.set({ step: Math.max(placeOf(site, store).step + by, 0) });
  const moveEpisode = (by: number) => {
    const { position } = placeOf(site, store);
    const neighbour = site.episodes[site.episodes.findIndex((episode) => episode.position === position) + by];
    if (neighbour) store.set({ episode: neighbour.position, step: 0 });
  };
  /** The first key goes forward, and the second back. */
  const shortcuts: [string[], string, (by: number) => void][] = [
    [["s", "S"], "Next or previous seed", count("seed")],
    [["e", "E"], "Next or previous epoch", count("epoch")],
    [["n", "p"], "Next or previous samples", (by) => byId(by > 0 ? "next" : "previous").click()],
    [["b"], "Show or hide samples before augmentation", press("before")],
    [["j", "k"], "Next or previous episode", moveEpisode],
    [[".", ","], "Next or previous step", moveStep],
    [["Space"], "Play or pause", press("play")],
    [["r"], "Edit the recipe; Escape leaves it", () => byId("recipe").focus()],
    [["?"], "Show this list", press("show-keys")],
  ];

  for (const [keys, meaning] of shortcuts) {
    byId("key-list").append(
      element("dt", "", ...keys.map((key) => element("kbd", "", key))),
      element("dd", "", meaning),
    );
  }

  addEventListener("keydown", (event) => {
    const { target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof HTMLElement)) return;
    if (target.matches("textarea, input:not([type=range], [type=checkbox])")) {
      if (event.key === "Escape") target.blur();
      return;
    }
    const key = event.key === " " ? "Space" : event.key;
    const [keys, , act] = shortcuts.find(([keys]) => keys.includes(key)) ?? [];
    if (!keys || !act || (key === "Space" && target.matches("button, [type=checkbox]"))) return;
    event.preventDefault();
    act(key === keys[0] ? 1 : -1);
  });
}
