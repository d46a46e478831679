/** The steps of a window side by side, each on a canvas. */

import { DEPTH_STOPS } from "../depth-scale.js";
import { element } from "../dom.js";
import type { Cloud, Drawn, Range, Raster } from "../protocol.js";
import { brief, briefRange } from "../text.js";
import { cloudCanvas } from "./cloud.js";

/** A raster no wider than this is shown as crisp cells. */
const COARSE_WIDTH = 64;

export function strip(frames: ((Raster | Cloud) & Drawn)[]): HTMLElement {
  const drawn = frames.map((frame) => {
    const canvas = "rgba" in frame ? rasterCanvas(frame) : cloudCanvas(frame);
    const tag = [frame.position, frame.mark].filter((part) => part !== null).join(" ");
    const made = element("div", `frame ${frame.mark ?? ""}`, canvas, tag ? element("span", "tag", tag) : null);
    made.style.setProperty("--aspect", String(canvas.width / canvas.height));
    return made;
  });
  return element("div", "strip", ...drawn);
}

function rasterCanvas({ width, height, rgba }: Raster): HTMLCanvasElement {
  const canvas = Object.assign(element("canvas", width <= COARSE_WIDTH ? "coarse" : ""), { width, height });
  canvas.getContext("2d")?.putImageData(new ImageData(rgba, width, height), 0, 0);
  return canvas;
}

export function depthScale(range: Range): HTMLElement {
  if (!range) return element("div", "scale", briefRange(range));
  const ramp = element("i", "");
  ramp.style.background = `linear-gradient(to right, ${DEPTH_STOPS.map((stop) => `rgb(${stop})`)})`;
  const [low, high] = range.map((end) => element("span", "", brief(end, range)));
  return element("div", "scale", low ?? null, ramp, high ?? null);
}
