/** The Web Worker in which the component runs. It is given the site once, and then one job at a time. */

import { toFailure } from "./failure.js";
import type { Message } from "./protocol.js";
import { drawSamples } from "./worker/samples.js";
import { Sources } from "./worker/sources.js";
import { showStep } from "./worker/step.js";

let sources: Sources;

addEventListener("message", async ({ data }: MessageEvent<Message>) => {
  if ("site" in data) {
    sources = new Sources(data.site);
    return;
  }
  try {
    const reply = await (data.job === "samples" ? drawSamples(data.request, sources) : showStep(data.request, sources));
    postMessage({ reply });
  } catch (error) {
    postMessage({ failure: toFailure(error) });
  }
});
