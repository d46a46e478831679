/** Keeps the grid of samples, their digest and their command in step with the state. */

import { entry } from "../../src/error.js";
import { breakable, byId, copying, element, say } from "../dom.js";
import { toFailure } from "../failure.js";
import type { Failure, Jobs, Outcome } from "../protocol.js";
import { showCommand } from "../recipe/command.js";
import { resolve } from "../recipe/resolve.js";
import { Runner } from "../runner.js";
import type { Server } from "../server.js";
import type { Finding, Resolved } from "../site.js";
import { type Store, shownCount } from "../state.js";
import { counted } from "../text.js";
import { card } from "./card.js";
import { showExclusions, showWarnings } from "./notices.js";

type Request = Jobs["samples"]["request"];

const STATUSES = {
  recipe: "The recipe has an error",
  data: "No samples",
  server: "Waiting for the server",
  crash: "No samples",
};

export interface GridListeners {
  /** Samples, or the reason why there are none, have been put on the page. */
  onShown(): void;
  onRecipeError(message: string | null): void;
  onDamage(dataset: number, faults: Finding[]): void;
}

export class Grid {
  readonly #server: Server;
  readonly #store: Store;
  readonly #listeners: GridListeners;
  readonly #runner: Runner<"samples">;
  #resolved: Resolved | null = null;
  #latest: Request | null = null;
  #resolving = new AbortController();
  /** How many episodes were left out when a read last failed. Null once an outcome is shown. */
  #leftOutAtFailure: number | null = null;

  constructor(server: Server, store: Store, listeners: GridListeners) {
    this.#server = server;
    this.#store = store;
    this.#listeners = listeners;
    this.#runner = new Runner(server, "samples", (outcome, request) => this.#finish(outcome, request));
    copying(byId("copy"), byId("command"));
    store.watch(["recipe"], () => this.#resolve(store.state.recipe));
    store.watch(["seed", "epoch", "start", "count", "before"], () => this.#sample());
    server.onReturn(() => this.#resolve(store.state.recipe));
  }

  async #resolve(text: string | null): Promise<void> {
    this.#resolving.abort();
    this.#resolving = new AbortController();
    const { signal } = this.#resolving;
    this.#adopt(null);
    this.#showBusy();
    try {
      const answer = await resolve(this.#server, text, signal);
      if (signal.aborted) return;
      this.#adopt(answer);
      this.#sample();
    } catch (error) {
      if (signal.aborted) return;
      const failure = toFailure(error);
      if (failure.kind === "server") void this.#server.noteLoss();
      this.#showOutcome(STATUSES[failure.kind], failure);
    }
  }

  #adopt(resolved: Resolved | null): void {
    this.#resolved = resolved;
    this.#latest = null;
    this.#showCommand();
    if (!resolved) return;
    for (const { member, faults } of resolved.exclusions) {
      this.#listeners.onDamage(entry(resolved.positions, member, "dataset"), faults);
    }
  }

  #sample(): void {
    this.#showCommand();
    if (!this.#resolved) return;
    const { state } = this.#store;
    const { seed, epoch, start, before } = state;
    this.#latest = { resolved: this.#resolved, seed, epoch, start, count: shownCount(state), before };
    this.#showBusy();
    void this.#server.probe();
    this.#runner.ask(this.#latest);
  }

  #finish(outcome: Outcome<"samples">, request: Request): void {
    if (request !== this.#latest) return;
    if ("reply" in outcome) this.#showSamples(outcome.reply, request);
    else if (outcome.failure.kind === "data") this.#avoidDamage(outcome.failure, request.resolved);
    else this.#showOutcome(STATUSES[outcome.failure.kind], outcome.failure);
  }

  /** The server notes each read that fails on damage, and leaves that episode out when it resolves the recipe again. */
  #avoidDamage(failure: Failure, { exclusions }: Resolved): void {
    const leftOut = exclusions.flatMap(({ faults }) => faults).length;
    if (this.#server.site.description.live && leftOut !== this.#leftOutAtFailure) {
      this.#leftOutAtFailure = leftOut;
      void this.#resolve(this.#text);
    } else {
      this.#showOutcome(STATUSES.data, failure);
    }
  }

  get #text(): string {
    return this.#store.state.recipe ?? this.#server.site.description.recipe_text;
  }

  #showCommand(): void {
    showCommand(this.#server.site, this.#store.state, Boolean(this.#resolved?.exclusions.length));
  }

  /** A digest never stands beside a command that would print another. */
  #showBusy(): void {
    byId("samples").ariaBusy = "true";
    byId("status").textContent = "Sampling…";
    byId("digest").textContent = "";
  }

  #showOutcome(status: string, failure: Failure | null): void {
    this.#leftOutAtFailure = null;
    byId("samples").ariaBusy = "false";
    byId("samples").classList.toggle("stale", failure !== null);
    byId("status").textContent = status;
    say("samples-error", failure?.kind === "data" || failure?.kind === "crash" ? failure.message : null);
    showExclusions(this.#resolved, this.#text);
    void showWarnings(this.#server, this.#resolved);
    this.#listeners.onRecipeError(failure?.kind === "recipe" ? failure.message : null);
    this.#listeners.onShown();
  }

  #showSamples(reply: Jobs["samples"]["reply"], { start }: Request): void {
    const end = start + BigInt(reply.samples.length);
    byId("samples").replaceChildren(...reply.samples.map((sample) => card(sample, this.#server.site, this.#store)));
    byId("digest").textContent = reply.digest;
    byId<HTMLButtonElement>("next").disabled = end >= reply.total;
    byId<HTMLInputElement>("before").disabled = !reply.isAugmented;
    const rows = reply.outputs.map(({ name, dtype, shape }) => [name, dtype, `[${shape.join(", ")}]`]);
    const row = (cells: string[]) => element("tr", "", ...cells.map((cell) => element("td", "", ...breakable(cell))));
    byId("outputs").replaceChildren(...rows.map(row));
    this.#showOutcome(`${start} to ${end - 1n} of ${counted(reply.total, "sample")}`, null);
  }
}
