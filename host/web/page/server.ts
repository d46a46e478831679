/** What the page itself asks of its server, and whether that is still the one which it was loaded from. */

import { EpifeedError } from "../src/error.js";
import { parseJson, toJson } from "../src/json.js";
import type { SiteIdentity } from "../src/site/description.js";
import { fetchFrom } from "../src/site/files.js";
import { type Description, type Site, siteOf } from "./site.js";

const RETRY_MS = 1000;
/** A server that takes longer than this to give its stamp counts as lost. */
const PATIENCE_MS = 10_000;
/** Another export may be there by now. Revalidating would not do, since a file server's dates count whole seconds. */
const FRESH: RequestInit = { cache: "no-store" };

/** "replaced" is for good: the address now serves other data or another recipe. */
export type Connection = "present" | "lost" | "replaced";

async function fetchText(site: SiteIdentity, path: string, options?: RequestInit): Promise<string> {
  return new TextDecoder().decode(await fetchFrom(location.href, site, path, options));
}

async function fetchDescription(): Promise<Description> {
  return parseJson(await fetchText({ live: false }, "site.json", FRESH)) as Description;
}

export class Server {
  site: Site;
  connection: Connection = "present";
  #watchers: (() => void)[] = [];
  #probing: Promise<void> | null = null;
  #retry: ReturnType<typeof setTimeout> | undefined;

  private constructor(description: Description) {
    this.site = siteOf(description);
    // People come back to the page after changing the recipe on disk.
    addEventListener("focus", () => void this.probe());
  }

  static async connect(): Promise<Server> {
    return new Server(await fetchDescription());
  }

  /** Reacts whenever the connection changes, or the same site has been started again. */
  watch(react: () => void): void {
    this.#watchers.push(react);
  }

  /** Reacts whenever what was fetched, or failed to be, must be fetched again. */
  onReturn(react: () => void): void {
    this.watch(() => this.connection === "present" && react());
  }

  async fetchJson<Body>(path: string, options?: RequestInit): Promise<Body> {
    return parseJson(await fetchText(this.site.description, path, options)) as Body;
  }

  /** To be called when a request got no answer from this site. */
  async noteLoss(): Promise<void> {
    const known = this.site;
    await this.probe();
    // It answers again, but what failed is tried only after a pause, in case it keeps failing.
    if (this.connection === "present" && this.site === known) this.#announce("lost");
  }

  /** Asks whether the site is still the same. A file server cannot refuse requests that were meant for another. */
  probe(): Promise<void> {
    this.#probing ??= this.#compare()
      .catch((error) => this.#announce(error instanceof EpifeedError ? "lost" : "replaced"))
      .finally(() => {
        this.#probing = null;
      });
    return this.#probing;
  }

  async #compare(): Promise<void> {
    if (this.connection === "replaced") return;
    const known = this.site.description;
    const stamp = await fetchText({ live: false }, "stamp", { ...FRESH, signal: AbortSignal.timeout(PATIENCE_MS) });
    if (stamp === known.stamp) {
      if (this.connection !== "present") this.#announce("present");
      return;
    }
    const present = await fetchDescription();
    // A server takes a new stamp when it starts, and an export only when its files differ.
    const isRestart = known.live && toJson({ ...present, stamp: null }) === toJson({ ...known, stamp: null });
    if (isRestart) this.site = siteOf(present);
    this.#announce(isRestart ? "present" : "replaced");
  }

  #announce(connection: Connection): void {
    this.connection = connection;
    clearTimeout(this.#retry);
    if (connection === "lost") this.#retry = setTimeout(() => void this.probe(), RETRY_MS);
    for (const react of this.#watchers) react();
  }
}
