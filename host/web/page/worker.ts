/** The Web Worker in which the component runs. It is given the site once, and then one job at a time. */

import { type Catalog, EpifeedError, type Site, type Source, siteSource } from "../src/index.js";
import type { Failure, Message } from "./protocol.js";
import { messageOf } from "./text.js";
import { drawSamples } from "./worker/samples.js";
import { showStep } from "./worker/step.js";

let site: Site;
let kept: { fields: string; source: Source } | undefined;

/** A source holds what it has fetched, so it serves for as long as fields keep their positions. */
function sourceFor(catalog: Catalog): Source {
  const fields = JSON.stringify(catalog.fields);
  if (kept?.fields !== fields) kept = { fields, source: siteSource(location.href, { ...site, catalog }) };
  return kept.source;
}

function toFailure(error: unknown): Failure {
  if (error instanceof EpifeedError) return { kind: error.kind, message: error.message };
  // A failed allocation is a trap inside the component, and a RangeError outside it.
  const isExhausted = error instanceof WebAssembly.RuntimeError || error instanceof RangeError;
  const advice = "The worker ran out of memory, and was replaced. Ask for fewer or smaller samples.";
  return { kind: "crash", message: `${isExhausted ? advice : "The worker failed."} (${messageOf(error)})` };
}

addEventListener("message", async ({ data }: MessageEvent<Message>) => {
  if ("site" in data) {
    site = data.site;
    return;
  }
  try {
    const reply = await (data.job === "samples"
      ? drawSamples(data.request, sourceFor(data.request.catalog))
      : showStep(data.request, site, sourceFor(site.catalog)));
    postMessage({ reply });
  } catch (error) {
    postMessage({ failure: toFailure(error) });
  }
});
