/** Draws a field's view under its name: pictures, grids and points on canvases, numbers as plots, the rest as words. */

import { breakable, element } from "../dom.js";
import type { View, ViewOf } from "../protocol.js";
import { joined } from "../ranges.js";
import { briefRange } from "../text.js";
import { depthScale, strip } from "./frames.js";
import { barPlot, HUES, linePlot } from "./plots.js";

/** `before` is the same field without augmentation. */
export function figure(view: View, before: View | null = null): HTMLElement {
  const made = element("figure", view.kind);
  made.dataset.field = view.name;
  const notes = [...view.notes];
  if (view.kind === "broken") {
    made.append(element("p", "error", view.message));
  } else if (view.kind === "lines") {
    const earlier = before?.kind === "lines" ? before : null;
    const range = joined(view.range, earlier?.range ?? null);
    if (view.lines.length) notes.push(briefRange(range));
    made.classList.toggle("dense", view.lines.length > HUES);
    made.append(linePlot(view, earlier?.lines ?? [], range));
  } else if (view.kind === "bars") {
    notes.push(briefRange(view.range));
    made.append(barPlot(view, before?.kind === "bars" ? before.values : []));
  } else if (view.kind === "words") {
    made.append(words(view, ""));
    if (before?.kind === "words") made.append(words(before, "before"));
  } else {
    const columns = Math.min(view.frames.length, view.frames.length > 4 && view.kind === "tokens" ? 6 : 4);
    made.style.setProperty("--columns", String(columns));
    made.classList.toggle("paired", before !== null && columns === 1);
    if (before && "frames" in before) made.append(staged("before", before));
    made.append(staged(before ? "after" : null, view));
  }
  made.prepend(
    element("figcaption", "", element("b", "", ...breakable(view.name)), element("span", "", notes.join(" · "))),
  );
  return made;
}

function staged(stage: string | null, view: Extract<View, { frames: unknown }>): HTMLElement {
  const frames = element("div", "frames", strip(view.frames), view.kind === "depth" ? depthScale(view.range) : null);
  return stage ? element("div", `staged ${stage}`, element("i", "", stage), frames) : frames;
}

function words(view: ViewOf<"words">, stage: string): HTMLElement {
  const spans = view.words.map(({ text, mark }) => element("span", mark ?? "", text || "(empty)"));
  return element("p", stage, stage ? element("i", "", stage) : null, ...spans);
}
