/** One sample: where it comes from, and what it holds. */

import { entry } from "../../src/error.js";
import { across, element } from "../dom.js";
import { figure } from "../figures/figure.js";
import type { Sample } from "../protocol.js";
import type { Site } from "../site.js";
import type { Store } from "../state.js";

const ORDER = ["pictures", "depth", "cloud", "tokens", "lines", "bars", "words"];

export function card(sample: Sample, site: Site, store: Store): HTMLElement {
  const { dataset, catalog } = entry(site.datasets, sample.dataset, "dataset");
  const { number, steps } = catalog.episodes[sample.episode] ?? { number: "?", steps: 1 };
  const [step = 0] = sample.anchors;
  const place = element("button", "place", `episode ${number} · step ${step}`);
  place.title = "Show this step in its episode";
  place.onclick = () => store.goTo({ dataset: sample.dataset, episode: sample.episode, step, pane: "episode" });
  const fields = [...sample.fields].sort((a, b) => ORDER.indexOf(a.after.kind) - ORDER.indexOf(b.after.kind));
  return element(
    "article",
    "card",
    element("header", "", element("b", "", `#${sample.position}`), place),
    site.isMixture ? element("p", "origin", dataset) : null,
    timeline(sample, steps),
    ...fields.map(({ after, before }) => figure(after, before)),
  );
}

/** A lane for each set of steps that is read, with the anchors across them. */
function timeline({ lanes, anchors }: Sample, steps: number): HTMLElement {
  const tracks = new Map<string, HTMLElement>();
  for (const { field, runs } of lanes) {
    const label = runs.map(([first, count]) => (count > 1 ? `${first} to ${first + count - 1}` : first)).join(", ");
    const marks = runs.map(([first, count]) => across(element("i", "run"), first / steps, (first + count) / steps));
    const track = tracks.get(label) ?? element("div", "lane", ...marks);
    track.title = `${track.title}\n${field}: ${label} of ${steps} steps`.trim();
    tracks.set(label, track);
  }
  const ticks = anchors.map((step) => across(element("i", "anchor"), (step + 0.5) / steps, (step + 0.5) / steps));
  const made = element("div", "timeline", ...tracks.values(), ...ticks);
  made.role = "img";
  made.ariaLabel = [...tracks.values()].map((track) => track.title).join("\n");
  return made;
}
