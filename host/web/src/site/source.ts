/** A source over the URLs of `epifeed preview`, live or exported. */

import { ARRAYS } from "../batch.js";
import { EpifeedError, entry } from "../error.js";
import type { Field, Frame, Input, Source } from "../types.js";
import { type Dataset, datasetsOf, type MixtureSite, type Site } from "./description.js";
import { type Files, keptFiles } from "./files.js";

const EXPORT_AGAIN = "undo the change, or export again with this recipe";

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

/**
 * `baseUrl` is the site's folder, or a page in it. After resolving another recipe, pass the site with the new
 * `catalog`. The source keeps what it fetches, up to 256 MiB each of numbers, text and pictures, so treat its results
 * as read-only. A mixture's site gives a source for each dataset, and they share that bound.
 */
export function siteSource(baseUrl: string | URL, site: Site): Source;
export function siteSource(baseUrl: string | URL, site: MixtureSite): Source[];
export function siteSource(baseUrl: string | URL, site: Site | MixtureSite): Source | Source[];
export function siteSource(baseUrl: string | URL, site: Site | MixtureSite): Source | Source[] {
  if (site.refusal) throw new EpifeedError(site.refusal.kind, site.refusal.message);
  const files = keptFiles(baseUrl, site);
  const sources = datasetsOf(site).map((dataset) => datasetSource(files, dataset));
  return "datasets" in site ? sources : entry(sources, 0, "dataset");
}

export function datasetSource({ column, texts, picture }: Files, dataset: Dataset): Source {
  const { catalog, live, folder } = dataset;
  const held = new Set(dataset.episodes.map((episode) => episode.position));
  const requireHeld = (episode: number) => {
    if (live || held.has(episode)) return;
    const { number } = entry(catalog.episodes, episode, "episode");
    throw new EpifeedError("data", `this export does not hold episode ${number}`);
  };

  const rows = async (field: number, episode: number, start: number, count: number) => {
    requireHeld(episode);
    const stored = entry(catalog.fields, field, "field");
    if (dataset.columns?.includes(field) === false) {
      throw new EpifeedError("recipe", `this export has no rows of "${stored.name}"; ${EXPORT_AGAIN}`);
    }
    const path = `${folder}rows/${field}/${episode}`;
    const width = rowBytes(stored);
    if (width === null) return new TextEncoder().encode(entry(await texts(path), start, "step"));
    const bytes = await column(path);
    const end = (start + count) * width;
    if (end > bytes.length) throw new EpifeedError("data", `${path} ends before step ${start + count - 1}`);
    return bytes.subarray(start * width, end);
  };

  const frame = async (field: number, episode: number, step: number) =>
    parseFrame(await picture(`${folder}frame/${field}/${episode}/${step}`));

  const prepared = async (input: Input, episode: number, step: number) => {
    requireHeld(episode);
    const stored = (dataset.inputs ?? []).findIndex((it) => it.field === input.field && it.picture === input.picture);
    if (stored >= 0) return picture(`${folder}prepared/${stored}/${episode}/${step}`);
    const { name } = entry(catalog.fields, input.field, "field");
    throw new EpifeedError("recipe", `this export has no pictures of "${name}" in that form; ${EXPORT_AGAIN}`);
  };

  return live ? { rows, frame } : { rows, prepared };
}
