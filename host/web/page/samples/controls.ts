/** The inputs that choose which samples are shown. */

import { byId, say } from "../dom.js";
import { MAX_COUNT, type Store, shownCount, whole } from "../state.js";

export function mountControls(store: Store): void {
  for (const key of ["seed", "epoch", "start", "count"] as const) mountNumber(key, store);
  store.watch(["count"], () => {
    say("count-note", store.state.count > MAX_COUNT ? `At most ${MAX_COUNT} samples are shown at a time.` : null);
  });

  const before = byId<HTMLInputElement>("before");
  before.onchange = () => store.set({ before: before.checked });
  store.watch(["before"], () => {
    before.checked = store.state.before;
  });

  const turn = (direction: bigint) => () => {
    const start = store.state.start + direction * BigInt(shownCount(store.state));
    store.set({ start: start < 0n ? 0n : start });
  };
  byId("previous").onclick = turn(-1n);
  byId("next").onclick = turn(1n);
  store.watch(["start"], () => {
    byId<HTMLButtonElement>("previous").disabled = store.state.start === 0n;
  });
}

function mountNumber(key: "seed" | "epoch" | "start" | "count", store: Store): void {
  const input = byId<HTMLInputElement>(key);
  const accept = (text: string) => {
    const value = whole(text);
    const isValid = value !== null && (key !== "count" || value >= 1);
    if (isValid) store.set({ [key]: key === "count" ? Number(value) : value });
    return isValid;
  };
  const fit = () => input.style.setProperty("--digits", String(input.value.length));
  const show = () => {
    input.value = String(store.state[key]);
    input.ariaInvalid = "false";
    fit();
  };
  input.title = key === "count" ? `From 1 to ${MAX_COUNT}` : "A whole number below 2^64";
  input.oninput = () => {
    input.ariaInvalid = String(!accept(input.value.trim()));
    fit();
  };
  input.onblur = show;
  input.onkeydown = (event) => {
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    accept(String(BigInt(store.state[key]) + (event.key === "ArrowUp" ? 1n : -1n)));
  };
  store.watch([key], show);
}
