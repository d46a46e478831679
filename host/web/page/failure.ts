/** Says whose fault an error is. */

import { EpifeedError } from "../src/error.js";
import { SiteLost } from "../src/site/files.js";
import type { Failure } from "./protocol.js";
import { messageOf } from "./text.js";

export function toFailure(error: unknown): Failure {
  if (error instanceof SiteLost) return { kind: "server", message: error.message };
  if (error instanceof EpifeedError) return { kind: error.kind, message: error.message };
  // A failed allocation is a trap inside the component, and a RangeError outside it.
  const isExhausted = error instanceof WebAssembly.RuntimeError || error instanceof RangeError;
  const advice = "The worker ran out of memory, and was replaced. Ask for fewer or smaller samples.";
  return { kind: "crash", message: `${isExhausted ? advice : "The worker failed."} (${messageOf(error)})` };
}
