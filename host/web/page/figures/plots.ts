/** Lines over steps, and bars over one step's dimensions. */

import { across, element, shape } from "../dom.js";
import type { Band, Line, Range, ViewOf } from "../protocol.js";
import { joined, rangeOf, shareOf } from "../ranges.js";
import { brief } from "../text.js";

const HEIGHT = 100;
export const HUES = 8;

export function hueOf(position: number): string {
  return `hue${position % HUES}`;
}

function scale(range: Range): (value: number) => number {
  return (value) => HEIGHT * (0.92 - 0.84 * shareOf(value, range));
}

/** `width` counts steps or dimensions, and is the unit of the shapes and the bands. */
function plot(width: number, bands: Band[], shapes: SVGElement[]): HTMLElement {
  const drawing = shape("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none" });
  drawing.append(...shapes);
  const hatched = bands.map(({ mark, start, stop }) =>
    across(element("i", `band ${mark}`), start / width, stop / width),
  );
  return element("div", "plot", ...hatched, drawing);
}

export function linePlot(view: ViewOf<"lines">, earlier: Line[], range: Range): HTMLElement {
  const y = scale(range);
  const path = (stage: string) => (line: Line, position: number) => {
    const moves = line.points.map(([step, value], at) => {
      if (!Number.isFinite(value)) return "";
      const point = `${step + 0.5} ${y(value).toFixed(1)}`;
      // The stroke without length makes a dot of a value that has no neighbours.
      return Number.isFinite(line.points[at - 1]?.[1]) ? `L${point}` : `M${point}h0`;
    });
    return shape("path", { d: moves.join(""), class: `${hueOf(position)} ${stage}` }, `${line.name} ${stage}`);
  };
  return plot(view.steps, view.bands, [...earlier.map(path("before")), ...view.lines.map(path(""))]);
}

export function barPlot(view: ViewOf<"bars">, earlier: number[]): HTMLElement {
  const y = scale(joined(view.range, rangeOf([0, ...earlier])));
  const shapes = view.values.flatMap((value, index) => {
    const [top, height] = Number.isFinite(value) ? [Math.min(y(value), y(0)), Math.abs(y(value) - y(0))] : [0, 0];
    const box = { x: index + 0.15, width: 0.7, y: top, height: Math.max(height, 1.5), class: hueOf(index) };
    const bar = shape("rect", box, `${view.names[index] ?? index}: ${brief(value, view.range)}`);
    const was = earlier[index] ?? NaN;
    return Number.isFinite(was) ? [bar, shape("path", { d: `M${index} ${y(was)}h1`, class: "before" })] : [bar];
  });
  return plot(view.values.length, view.bands, shapes);
}
