/** Keyboard shortcuts, and the list that explains them. */

import { byId, element } from "./dom.js";
import type { EpisodeList } from "./episode/list.js";
import { placeOf } from "./episode/place.js";
import type { Editor } from "./recipe/editor.js";
import type { Site } from "./site.js";
import { type Store, whole } from "./state.js";

const TYPED_IN = "#recipe, input:not([type=range], [type=checkbox])";
/** Buttons that go to a step are left out: after one of those, people mean Space to play. */
const PRESSED_BY_SPACE = "button:not(#episodes *, .place), summary, [type=checkbox]";

export function mountKeys(site: Site, store: Store, list: EpisodeList, editor: Promise<Editor>): void {
  const press = (id: string) => () => byId(id).click();
  const count = (key: "seed" | "epoch") => (by: number) =>
    store.set({ [key]: whole(String(store.state[key] + BigInt(by))) ?? store.state[key] });
  const moveStep = (by: number) => store.goTo({ step: Math.max(placeOf(site, store.state).step + by, 0) });
  const edit = async () => {
    store.set({ pane: "recipe" });
    (await editor).focus();
  };
  /** The first key goes forward, and the second back. */
  const shortcuts: [string[], string, (by: number) => void][] = [
    [["s", "S"], "Next or previous seed", count("seed")],
    [["e", "E"], "Next or previous epoch", count("epoch")],
    [["n", "p"], "Next or previous samples", (by) => byId(by > 0 ? "next" : "previous").click()],
    [["b"], "Show or hide samples before augmentation", press("before")],
    [["j", "k"], "Next or previous episode that the filter lists", (by) => list.move(by)],
    [[".", ","], "Next or previous step", moveStep],
    [["Space"], "Play or pause", press("play")],
    [["r"], "Edit the recipe; Escape leaves it", edit],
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
    if (target.matches(TYPED_IN)) {
      if (event.key === "Escape") target.blur();
      return;
    }
    const key = event.key === " " ? "Space" : event.key;
    const [keys, , act] = shortcuts.find(([keys]) => keys.includes(key)) ?? [];
    if (!keys || !act || (key === "Space" && target.matches(PRESSED_BY_SPACE))) return;
    event.preventDefault();
    act(key === keys[0] ? 1 : -1);
  });
}
