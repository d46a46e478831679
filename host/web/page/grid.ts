/** Keeps the grid of samples, their digest and their command in step with the state. */

import type { Site } from "../src/site.js";
import { card } from "./card.js";
import { command } from "./command.js";
import { breakable, byId, element, say } from "./dom.js";
import { showRecipeError } from "./editor.js";
import type { Failure, Jobs, Resolved } from "./protocol.js";
import { Runner } from "./runner.js";
import { resolve } from "./server.js";
import type { Store } from "./state.js";
import { counted, messageOf } from "./text.js";

/** `onShown` is called whenever samples, or the reason why there are none, have been put on the page. */
export function mountGrid(site: Site, store: Store, onShown: () => void): void {
  let resolved: Resolved | null = null;
  let latest: Jobs["samples"]["request"] | null = null;
  let resolving = new AbortController();

  const runner = new Runner(site, "samples", (outcome, request) => {
    if (request !== latest) return;
    if ("reply" in outcome) showSamples(outcome.reply, request, store);
    else showFailure(outcome.failure);
    onShown();
  });

  function redraw(): void {
    if (!resolved) return;
    const { seed, epoch, start, count, before } = store.state;
    latest = { ...resolved, seed, epoch, start, count, before };
    showBusy();
    runner.ask(latest);
  }

  store.watch(["recipe"], async () => {
    resolving.abort();
    resolving = new AbortController();
    const { signal } = resolving;
    [resolved, latest] = [null, null];
    showBusy();
    try {
      const answer = await resolve(site, store.state.recipe, signal);
      if (signal.aborted) return;
      resolved = answer;
      redraw();
    } catch (error) {
      if (signal.aborted) return;
      showFailure({ kind: "recipe", message: messageOf(error) });
      onShown();
    }
  });
  store.watch(["seed", "epoch", "start", "count", "before"], redraw);
  store.watch(["seed", "epoch", "start", "count", "recipe"], () => {
    const { parts, unsaved } = command(site, store.state);
    byId("command").replaceChildren(...parts.flatMap((part) => [" ", element("span", "", part)]).slice(1));
    byId("copy").onclick = () => {
      getSelection()?.selectAllChildren(byId("command"));
      // There is no clipboard on a plain HTTP address other than loopback, where the selection has to do.
      void navigator.clipboard?.writeText(parts.join(" "));
    };
    say("command-note", unsaved && `Save the recipe as ${unsaved} first.`);
  });
}

/** A digest never stands beside a command that would print another. */
function showBusy(): void {
  byId("samples").ariaBusy = "true";
  byId("status").textContent = "Sampling…";
  byId("digest").textContent = "";
}

function showOutcome(status: string, failure: Failure | null): void {
  byId("samples").ariaBusy = "false";
  byId("samples").classList.toggle("stale", failure !== null);
  byId("status").textContent = status;
  showRecipeError(failure?.kind === "recipe" ? failure.message : null);
  say("samples-error", failure && failure.kind !== "recipe" ? failure.message : null);
}

function showFailure(failure: Failure): void {
  showOutcome(failure.kind === "recipe" ? "The recipe has an error" : "No samples", failure);
}

function showSamples(reply: Jobs["samples"]["reply"], request: Jobs["samples"]["request"], store: Store): void {
  const end = request.start + BigInt(reply.samples.length);
  const visit = (episode: number, step: number) => {
    store.set({ episode, step });
    byId("cameras").scrollIntoView({ block: "nearest" });
  };
  byId("samples").replaceChildren(...reply.samples.map((sample) => card(sample, request.catalog, visit)));
  byId("digest").textContent = reply.digest;
  byId<HTMLButtonElement>("next").disabled = end >= reply.total;
  byId<HTMLInputElement>("before").disabled = !reply.isAugmented;
  const rows = reply.outputs.map(({ name, dtype, shape }) => [name, dtype, `[${shape.join(", ")}]`]);
  const row = (cells: string[]) => element("tr", "", ...cells.map((cell) => element("td", "", ...breakable(cell))));
  byId("outputs").replaceChildren(...rows.map(row));
  showOutcome(`${request.start} to ${end - 1n} of ${counted(reply.total, "sample")}`, null);
}
