/** Point clouds that can be turned. All share one viewpoint, so it outlasts a change of step or seed. */

import { element, onDrag } from "../dom.js";
import type { Cloud } from "../protocol.js";

const SIDE = 320;
const DOT_SIDE = 4;
const RADIANS_A_PIXEL = 0.012;
const RADIANS_A_KEY = Math.PI / 12;
const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** The z axis points up. `turn` goes round it, and `tilt` looks down on it. */
const viewpoint = { turn: -Math.PI / 4, tilt: Math.PI / 6 };
const clouds = new WeakMap<HTMLCanvasElement, Cloud>();
let isRedrawDue = false;

export function cloudCanvas(cloud: Cloud): HTMLCanvasElement {
  const canvas = Object.assign(element("canvas", "turnable"), { width: SIDE, height: SIDE, tabIndex: 0 });
  canvas.title = "Drag, or press the arrow keys, to turn";
  clouds.set(canvas, cloud);
  draw(canvas);
  onDrag(canvas, (first) => {
    const { turn, tilt } = viewpoint;
    return ({ clientX, clientY }) =>
      look(turn + RADIANS_A_PIXEL * (clientX - first.clientX), tilt + RADIANS_A_PIXEL * (clientY - first.clientY));
  });
  canvas.onkeydown = (event) => {
    const [across, down] = ARROWS[event.key] ?? [];
    if (across === undefined || down === undefined) return;
    event.preventDefault();
    look(viewpoint.turn + RADIANS_A_KEY * across, viewpoint.tilt + RADIANS_A_KEY * down);
  };
  return canvas;
}

function look(turn: number, tilt: number): void {
  Object.assign(viewpoint, { turn, tilt });
  if (isRedrawDue) return;
  isRedrawDue = true;
  requestAnimationFrame(() => {
    isRedrawDue = false;
    document.querySelectorAll<HTMLCanvasElement>("canvas.turnable").forEach(draw);
  });
}

/** A parallel projection, in which each pixel takes its nearest point. */
function draw(canvas: HTMLCanvasElement): void {
  const cloud = clouds.get(canvas);
  if (!cloud) return;
  const { places, colours } = cloud;
  const image = new ImageData(SIDE, SIDE);
  const distances = new Float32Array(SIDE * SIDE).fill(Infinity);
  const [sinTurn, cosTurn] = [Math.sin(viewpoint.turn), Math.cos(viewpoint.turn)];
  const [sinTilt, cosTilt] = [Math.sin(viewpoint.tilt), Math.cos(viewpoint.tilt)];
  const toPixel = (offset: number) => Math.round(((offset + 1) / 2) * (SIDE - DOT_SIDE));
  for (let at = 0; at < places.length; at += 3) {
    const [x = 0, y = 0, z = 0] = places.subarray(at, at + 3);
    const away = x * sinTurn + y * cosTurn;
    const distance = away * cosTilt - z * sinTilt;
    const corner = SIDE * toPixel(-(away * sinTilt + z * cosTilt)) + toPixel(x * cosTurn - y * sinTurn);
    const colour = [...colours.subarray(at, at + 3), 255];
    for (let cell = 0; cell < DOT_SIDE ** 2; cell++) {
      const pixel = corner + SIDE * Math.floor(cell / DOT_SIDE) + (cell % DOT_SIDE);
      if (!(distance < (distances[pixel] ?? -Infinity))) continue;
      distances[pixel] = distance;
      image.data.set(colour, 4 * pixel);
    }
  }
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
