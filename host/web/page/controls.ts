/** The inputs that choose which samples are shown. */

import { byId } from "./dom.js";
import { MAX_COUNT, type Store, whole } from "./state.js";

export function mountControls(store: Store): void {
  for (const key of ["seed", "epoch", "start", "count"] as const) {
    const input = byId<HTMLInputElement>(key);
    const accept = (text: string) => {
      const value = whole(text);
      const isValid = value !== null && (key !== "count" || (value >= 1 && value <= MAX_COUNT));
      if (isValid) store.set({ [key]: key === "count" ? Number(value) : value });
      return isValid;
    };
    const show = () => {
      input.value = String(store.state[key]);
      input.ariaInvalid = "false";
    };
    input.title = key === "count" ? `From 1 to ${MAX_COUNT}` : "A whole number";
    input.oninput = () => {
      input.ariaInvalid = String(!accept(input.value.trim()));
    };
    input.onblur = show;
    input.onkeydown = (event) => {
      if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
      event.preventDefault();
      accept(String(BigInt(store.state[key]) + (event.key === "ArrowUp" ? 1n : -1n)));
    };
    store.watch([key], show);
  }

  const before = byId<HTMLInputElement>("before");
  before.onchange = () => store.set({ before: before.checked });
  store.watch(["before"], () => {
    before.checked = store.state.before;
  });

  const turn = (direction: bigint) => () => {
    const start = store.state.start + direction * BigInt(store.state.count);
    store.set({ start: start < 0n ? 0n : start });
  };
  byId("previous").onclick = turn(-1n);
  byId("next").onclick = turn(1n);
  store.watch(["start"], () => {
    byId<HTMLButtonElement>("previous").disabled = store.state.start === 0n;
  });
}
