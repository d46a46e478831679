/** Runs one kind of job in a worker of its own, and replaces a worker that crashes or takes too long. */

import type { Job, Jobs, Outcome } from "./protocol.js";
import type { Server } from "./server.js";

const LIMIT_SECONDS = 30;
/** How long a job may keep a newer one waiting. A new worker has lost what the old one fetched. */
const PATIENCE_MS = 3000;

type Request<J extends Job> = Jobs[J]["request"];

export class Runner<J extends Job> {
  #worker: Worker | null = null;
  #running: Request<J> | null = null;
  #waiting: Request<J> | null = null;
  #timers: ReturnType<typeof setTimeout>[] = [];
  readonly #server: Server;
  readonly #job: J;
  readonly #report: (outcome: Outcome<J>, request: Request<J>) => void;

  constructor(server: Server, job: J, report: (outcome: Outcome<J>, request: Request<J>) => void) {
    this.#server = server;
    this.#job = job;
    this.#report = report;
    // The data may have changed while the server was away, so nothing that the worker has fetched is kept.
    server.onReturn(() => this.#stop());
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
    worker.onerror = ({ message }) => {
      // An error without a message is that of fetching the script.
      if (message === undefined)
        this.#finish({ failure: { kind: "server", message: "worker.js could not be fetched" } });
      else this.#crash(`The worker failed: ${message}`);
    };
    worker.postMessage({ site: this.#server.site });
    return worker;
  }

  #crash(message: string): void {
    this.#finish({ failure: { kind: "crash", message } });
  }

  #clear(): void {
    this.#running = null;
    this.#waiting = null;
    for (const timer of this.#timers.splice(0)) clearTimeout(timer);
  }

  #stop(): void {
    this.#clear();
    this.#worker?.terminate();
    this.#worker = null;
  }

  #finish(outcome: Outcome<J>): void {
    const finished = this.#running;
    const next = this.#waiting;
    const failure = "failure" in outcome ? outcome.failure.kind : null;
    if (failure === "crash" || failure === "server") this.#stop();
    else this.#clear();
    if (failure === "server") void this.#server.noteLoss();
    // A worker also crashes when it cannot fetch the component.
    if (failure === "crash") void this.#server.probe();
    if (next) this.#begin(next);
    if (finished && !(next && failure)) this.#report(outcome, finished);
  }
}
