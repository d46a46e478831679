/** The colours of depth, which grow lighter from the least value to the greatest. */

export const DEPTH_STOPS = [
  [40, 20, 90],
  [50, 90, 160],
  [35, 155, 145],
  [120, 205, 90],
  [250, 235, 60],
];

/** `share` runs from 0 to 1, and `channel` through red, green and blue. */
export function depthLevel(share: number, channel: number): number {
  const place = share * (DEPTH_STOPS.length - 1);
  const below = DEPTH_STOPS[Math.floor(place)]?.[channel] ?? 0;
  const above = DEPTH_STOPS[Math.ceil(place)]?.[channel] ?? 0;
  return below + (above - below) * (place % 1);
}
