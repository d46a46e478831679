/** One field over a whole episode, with a cursor that can be dragged and a legend of the values at it. */

import { element, onDrag } from "../dom.js";
import { figure } from "../figures/figure.js";
import { hueOf } from "../figures/plots.js";
import type { View } from "../protocol.js";
import { brief } from "../text.js";

export interface Plot {
  figure: HTMLElement;
  /** Takes all of the field's values at the cursor. */
  showValues(values: (number | bigint)[]): void;
}

export function episodePlot(view: View, seek: (step: number) => void): Plot {
  const made = figure(view);
  const area = made.querySelector<HTMLElement>(".plot");
  if (view.kind !== "lines" || !area) return { figure: made, showValues() {} };

  area.append(element("i", "cursor"));
  onDrag(area, () => {
    const { left, width } = area.getBoundingClientRect();
    return ({ clientX }) => seek(Math.max(Math.floor((view.steps * (clientX - left)) / width), 0));
  });

  const paths = area.querySelectorAll("path");
  const entries = view.lines.map(({ name, dimension }, position) => {
    const value = element("span", "value");
    const item = element("li", "", element("i", `swatch ${hueOf(position)}`), element("span", "name", name), value);
    item.title = name;
    item.onpointerenter = () => paths[position]?.classList.add("pointed");
    item.onpointerleave = () => paths[position]?.classList.remove("pointed");
    return { item, value, dimension };
  });
  made.append(element("ul", "dimensions", ...entries.map(({ item }) => item)));

  const showValues: Plot["showValues"] = (values) => {
    for (const { value, dimension } of entries) {
      const number = values[dimension];
      value.textContent = number === undefined ? "none" : brief(number, view.range);
    }
  };
  return { figure: made, showValues };
}
