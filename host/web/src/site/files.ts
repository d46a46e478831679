/** Fetches a site's files, and keeps them within a bound. */

import { EpifeedError } from "../error.js";
import type { SiteIdentity } from "./description.js";

/** No answer came, or it came from another site. That says nothing about the dataset. */
export class SiteLost extends EpifeedError {
  constructor(message: string) {
    super("data", message);
  }
}

/** A live server's answer to a request with another site's stamp. */
const CONFLICT = 409;
const COLUMN_BYTES = 256 << 20;
const PICTURE_BYTES = 256 << 20;

/** Shares loads that are under way, and drops the least recently used results past a budget. Failures are not kept. */
function cache<T>(budget: number, sizeOf: (value: T) => number, load: (path: string) => Promise<T>) {
  const loading = new Map<string, Promise<T>>();
  const kept = new Map<string, T>();
  let total = 0;

  const keep = (path: string, value: T) => {
    kept.set(path, value);
    total += sizeOf(value);
    for (const [oldPath, old] of kept) {
      if (total <= budget || oldPath === path) break;
      kept.delete(oldPath);
      total -= sizeOf(old);
    }
    return value;
  };

  return async (path: string): Promise<T> => {
    const value = kept.get(path);
    if (value !== undefined) {
      kept.delete(path);
      kept.set(path, value);
      return value;
    }
    const promise =
      loading.get(path) ??
      load(path)
        .then((loaded) => keep(path, loaded))
        .finally(() => loading.delete(path));
    loading.set(path, promise);
    return promise;
  };
}

/** Gets the bytes at `path` below the site's address, from that site and no later one. */
export async function fetchFrom(
  baseUrl: string | URL,
  { live, stamp }: SiteIdentity,
  path: string,
  options?: RequestInit,
): Promise<Uint8Array<ArrayBuffer>> {
  const lost = (error: Error): never => {
    throw new SiteLost(`cannot fetch ${path}: ${error.message}${live ? "; is epifeed preview still running?" : ""}`);
  };
  const response = await fetch(new URL(stamp ? `${path}?stamp=${stamp}` : path, baseUrl), options).catch(lost);
  const bytes = new Uint8Array(await response.arrayBuffer().catch(lost));
  if (response.ok) return bytes;
  // Only epifeed's own server explains itself in plain text.
  const reason = (live && new TextDecoder().decode(bytes)) || `cannot fetch ${path}: status ${response.status}`;
  if (response.status === CONFLICT) throw new SiteLost(reason);
  throw new EpifeedError(response.headers.get("X-Epifeed-Error") === "recipe" ? "recipe" : "data", reason);
}

/** zlib of a distance, then the row with each byte less the one that far before it. */
async function unpack(path: string, packed: Uint8Array<ArrayBuffer>): Promise<Uint8Array> {
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer().catch(() => new ArrayBuffer(0));
  const distance = new Uint8Array(buffer)[0];
  if (!distance) throw new EpifeedError("data", `${path} is damaged; export the site again`);
  const row = new Uint8Array(buffer, 1);
  for (let at = distance; at < row.length; at++) row[at] = (row[at] as number) + (row[at - distance] as number);
  return row;
}

export type Files = ReturnType<typeof keptFiles>;

export function keptFiles(baseUrl: string | URL, site: SiteIdentity) {
  const get = (path: string) => fetchFrom(baseUrl, site, path);
  const size = (bytes: Uint8Array) => bytes.length;
  const column = cache(COLUMN_BYTES, size, get);
  const texts = cache(
    COLUMN_BYTES,
    (list: string[]) => list.reduce((sum, text) => sum + 2 * text.length, 0),
    async (path) => JSON.parse(new TextDecoder().decode(await get(path))) as string[],
  );
  const picture = cache(PICTURE_BYTES, size, site.live ? get : async (path) => unpack(path, await get(path)));

  return { column, texts, picture };
}
