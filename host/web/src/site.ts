/** A source over the URLs of `epifeed preview`, live or exported. */

import { ARRAYS } from "./batch.js";
import { EpifeedError, entry } from "./error.js";
import type { Catalog, Field, Frame, Input, Source } from "./types.js";

/** The contents of site.json. Read it with `parseJson`, since a recipe can hold 64-bit integers. */
export interface Site {
  version: 1;
  /** False in an export. */
  live: boolean;
  dataset: string;
  recipe_file: string | null;
  format: string;
  recipe_text: string;
  catalog: Catalog;
  /** Resolved: what `open` takes with `catalog`. */
  recipe: object;
  /** Those that can be fetched. */
  episodes: SiteEpisode[];
  /** The prepared pictures that an export holds. */
  inputs?: { field: number; picture: string }[];
}

export interface SiteEpisode {
  /** In the catalog. */
  position: number;
  number: number;
  steps: number;
  name: string | null;
  task: string | null;
}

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

/** Null for free text. */
function rowBytes({ kind, dtype, shape }: Field): number | null {
  if (typeof kind === "object") return Uint32Array.BYTES_PER_ELEMENT;
  return dtype === "text" ? null : shape.reduce((bytes, side) => bytes * side, ARRAYS[dtype].BYTES_PER_ELEMENT);
}

/** A u32 length, that much JSON, then the planes. */
function parseFrame(bytes: Uint8Array): Frame {
  let at = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const header: { format: object; planes: { stride: number; length: number }[] } = JSON.parse(
    new TextDecoder().decode(bytes.subarray(4, at)),
  );
  const planes = header.planes.map(({ stride, length }) => {
    at += length;
    return { bytes: bytes.subarray(at - length, at), stride };
  });
  return { format: header.format, planes };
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

/**
 * `baseUrl` is the site's folder, or a page in it. After resolving another recipe, pass the site with the new
 * `catalog`. The source keeps what it fetches, within a bound, so treat its results as read-only.
 */
export function siteSource(baseUrl: string | URL, site: Site): Source {
  const get = async (path: string) => {
    const response = await fetch(new URL(path, baseUrl)).catch((error: Error) => {
      const hint = site.live ? "; is epifeed preview still running?" : "";
      throw new EpifeedError("data", `cannot fetch ${path}: ${error.message}${hint}`);
    });
    if (response.ok) return new Uint8Array(await response.arrayBuffer());
    // Only epifeed's own server explains itself in plain text.
    const reason = site.live ? await response.text() : "";
    throw new EpifeedError("data", reason || `cannot fetch ${path}: status ${response.status}`);
  };
  const size = (bytes: Uint8Array) => bytes.length;
  const column = cache(COLUMN_BYTES, size, get);
  const texts = cache(
    COLUMN_BYTES,
    (list: string[]) => list.reduce((sum, text) => sum + 2 * text.length, 0),
    async (path) => JSON.parse(new TextDecoder().decode(await get(path))) as string[],
  );
  const picture = cache(PICTURE_BYTES, size, site.live ? get : async (path) => unpack(path, await get(path)));

  const held = new Set(site.episodes.map((episode) => episode.position));
  const requireHeld = (episode: number) => {
    if (site.live || held.has(episode)) return;
    const { number } = entry(site.catalog.episodes, episode, "episode");
    throw new EpifeedError("data", `this export does not hold episode ${number}`);
  };

  const rows = async (field: number, episode: number, start: number, count: number) => {
    requireHeld(episode);
    const path = `rows/${field}/${episode}`;
    const width = rowBytes(entry(site.catalog.fields, field, "field"));
    if (width === null) return new TextEncoder().encode(entry(await texts(path), start, "step"));
    const bytes = await column(path);
    const end = (start + count) * width;
    if (end > bytes.length) throw new EpifeedError("data", `${path} ends before step ${start + count - 1}`);
    return bytes.subarray(start * width, end);
  };

  const frame = async (field: number, episode: number, step: number) =>
    parseFrame(await picture(`frame/${field}/${episode}/${step}`));

  const prepared = async (input: Input, episode: number, step: number) => {
    requireHeld(episode);
    const stored = (site.inputs ?? []).findIndex((it) => it.field === input.field && it.picture === input.picture);
    if (stored >= 0) return picture(`prepared/${stored}/${episode}/${step}`);
    const { name } = entry(site.catalog.fields, input.field, "field");
    throw new EpifeedError(
      "recipe",
      `this export has no pictures of "${name}" at that size; undo the change, or export again with this recipe`,
    );
  };

  return site.live ? { rows, frame } : { rows, prepared };
}
