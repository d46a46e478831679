/** One fault or warning, as every list of them shows it. */

import { element } from "./dom.js";
import type { Finding } from "./site.js";

export function findingEntry({ severity, subject, episode, file, cause, remedy }: Finding): HTMLElement {
  const where = [subject, episode === null ? null : `episode ${episode}`, file].filter(Boolean).join(", ");
  const badge = element("span", `badge ${severity}`, severity);
  return element("p", "finding", badge, where ? ` ${where}: ` : " ", cause, element("span", "quiet", remedy));
}
