/** Runs one kind of job in a worker of its own, and replaces a worker that crashes or takes too long. */

import type { Site } from "../src/site.js";
import type { Job, Jobs, Outcome } from "./protocol.js";

const LIMIT_SECONDS = 30;
/** How long a job may keep a newer one waiting. A new worker has lost what the old one fetched. */
const PATIENCE_MS = 3000;

type Request<J extends Job> = Jobs[J]["request"];

export class Runner<J extends Job> {
  #worker: Worker | null = null;
  #running: Request<J> | null = null;
  #waiting: Request<J> | null = null;
  #timers: ReturnType<typeof setTimeout>[] = [];
  readonly #site: Site;
  readonly #job: J;
  readonly #report: (outcome: Outcome<J>, request: Request<J>) => void;

  constructor(site: Site, job: J, report: (outcome: Outcome<J>, request: Request<J>) => void) {
    this.#site = site;
    this.#job = job;
    this.#report = report;
  }

  get isBusy(): boolean {
    return this.#running !== null;
  }

  /** Of the requests made while a job runs, only the last is carried out. */
  ask(request: Request<J>): void {
    if (!this.#running) {
      this.#begin(request);
      return;
    }
    if (!this.#waiting) this.#timers.push(setTimeout(() => this.#crash("a newer request took over"), PATIENCE_MS));
    this.#waiting = request;
  }

  #begin(request: Request<J>): void {
    this.#running = request;
    this.#worker ??= this.#spawn();
    this.#worker.postMessage({ job: this.#job, request });
    const late = `The worker took more than ${LIMIT_SECONDS} s, and was stopped. Ask for fewer or smaller samples.`;
    this.#timers.push(setTimeout(() => this.#crash(late), 1000 * LIMIT_SECONDS));
  }

  #spawn(): Worker {
    const worker = new Worker("worker.js", { type: "module" });
    worker.onmessage = ({ data }: MessageEvent<Outcome<J>>) => this.#finish(data);
    worker.onerror = (event) => this.#crash(`The worker failed: ${event.message ?? "it could not be loaded"}`);
    worker.postMessage({ site: this.#site });
    return worker;
  }

  #crash(message: string): void {
    this.#finish({ failure: { kind: "crash", message } });
  }

  #finish(outcome: Outcome<J>): void {
    const finished = this.#running;
    const next = this.#waiting;
    this.#running = null;
    this.#waiting = null;
    for (const timer of this.#timers.splice(0)) clearTimeout(timer);
    if ("failure" in outcome && outcome.failure.kind === "crash") {
      this.#worker?.terminate();
      this.#worker = null;
    }
    if (next) this.#begin(next);
    if (finished && (!next || "reply" in outcome)) this.#report(outcome, finished);
  }
}
