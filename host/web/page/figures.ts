/** Draws a field's view: pictures and token grids on canvases, numbers as plots, and the rest as words. */

import { across, breakable, element, shape } from "./dom.js";
import type { Line, Mark, Raster, View } from "./protocol.js";
import { brief } from "./text.js";

type ViewOf<Kind> = Extract<View, { kind: Kind }>;

const HEIGHT = 100;
const HUES = 8;

export function figure(view: View, before: View | null = null): HTMLElement {
  const made = element("figure", view.kind);
  made.dataset.field = view.name;
  const notes = view.more ? [`${view.more.toLocaleString("en")} more not drawn`] : [];
  if (view.kind === "lines") {
    const earlier = before?.kind === "lines" ? before.lines : [];
    const range = rangeOf([...view.lines, ...earlier].flatMap((line) => line.values));
    if (view.masked) notes.push(`${view.masked} masked`);
    notes.push(range.map(brief).join(" to "));
    made.classList.toggle("dense", view.lines.length > HUES);
    made.append(lines(view, earlier, range));
  } else if (view.kind === "bars") {
    const earlier = before?.kind === "bars" ? before.values : [];
    const real = view.values.filter((_, index) => view.marks[index] !== "masked");
    notes.push(rangeOf(real).map(brief).join(" to "));
    made.append(bars(view, earlier));
  } else if (view.kind === "words") {
    made.append(words(view, ""));
    if (before?.kind === "words") made.append(words(before, "before"));
  } else {
    const columns = Math.min(view.rasters.length, view.rasters.length > 4 && view.kind === "tokens" ? 6 : 4);
    made.style.setProperty("--columns", String(columns));
    made.classList.toggle("paired", before !== null && columns === 1);
    if (before && "rasters" in before) made.append(strip(before.rasters, "before"));
    made.append(strip(view.rasters, before ? "after" : ""));
  }
  made.prepend(
    element("figcaption", "", element("b", "", ...breakable(view.name)), element("span", "", notes.join(" · "))),
  );
  return made;
}

function strip(rasters: Raster[], stage: string): HTMLElement {
  const frames = rasters.map(({ width, height, rgba, mark }) => {
    const canvas = Object.assign(element("canvas", width <= 64 ? "coarse" : ""), { width, height });
    canvas.getContext("2d")?.putImageData(new ImageData(rgba, width, height), 0, 0);
    return element("div", `frame ${mark ?? ""}`, canvas, mark && element("span", "tag", mark));
  });
  const made = element("div", "strip", ...frames);
  return stage ? element("div", `staged ${stage}`, element("i", "", stage), made) : made;
}

function words(view: ViewOf<"words">, stage: string): HTMLElement {
  const spans = view.words.map((word, index) => element("span", view.marks[index] ?? "", word || "(empty)"));
  return element("p", stage, stage ? element("i", "", stage) : null, ...spans);
}

function rangeOf(values: number[]): [number, number] {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [NaN, NaN];
  return [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
}

function scale([low, high]: [number, number]): (value: number) => number {
  return (value) => HEIGHT * (high > low ? 0.92 - (0.84 * (value - low)) / (high - low) : 0.5);
}

/** A plot with one unit of width for each mark, and a band over each run of equal marks. */
function plot(marks: Mark[], shapes: SVGElement[]): HTMLElement {
  const drawing = shape("svg", { viewBox: `0 0 ${marks.length} ${HEIGHT}`, preserveAspectRatio: "none" });
  drawing.append(...shapes);
  const made = element("div", "plot");
  let first = 0;
  marks.forEach((mark, index) => {
    if (mark === marks[index + 1]) return;
    if (mark) made.append(across(element("i", `band ${mark}`), first / marks.length, (index + 1) / marks.length));
    first = index + 1;
  });
  made.append(drawing);
  return made;
}

function lines(view: ViewOf<"lines">, earlier: Line[], range: [number, number]): HTMLElement {
  const y = scale(range);
  const path = (stage: string) => (line: Line, index: number) => {
    const points = line.values.map((value, step) => {
      const move = Number.isFinite(line.values[step - 1]) ? "L" : "M";
      return Number.isFinite(value) ? `${move}${step + 0.5} ${y(value).toFixed(1)}` : "";
    });
    return shape("path", { d: points.join(""), class: `hue${index % HUES} ${stage}` }, `${line.name} ${stage}`);
  };
  return plot(view.marks, [...earlier.map(path("before")), ...view.lines.map(path(""))]);
}

function bars(view: ViewOf<"bars">, earlier: number[]): HTMLElement {
  const y = scale(rangeOf([0, ...view.values, ...earlier]));
  const shapes = view.values.flatMap((value, index) => {
    const [top, height] = Number.isFinite(value) ? [Math.min(y(value), y(0)), Math.abs(y(value) - y(0))] : [0, 0];
    const box = { x: index + 0.15, width: 0.7, y: top, height: Math.max(height, 1.5), class: `hue${index % HUES}` };
    const bar = shape("rect", box, `${view.names[index] ?? index}: ${brief(value)}`);
    const was = earlier[index] ?? NaN;
    return Number.isFinite(was) ? [bar, shape("path", { d: `M${index} ${y(was)}h1`, class: "before" })] : [bar];
  });
  return plot(view.marks, shapes);
}
