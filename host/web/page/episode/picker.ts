/** The boxes with which the user picks the fields to plot. */

import { breakable, byId, element } from "../dom.js";
import type { Site } from "../site.js";
import type { Store } from "../state.js";
import { counted } from "../text.js";
import { hasRows, plottable, plotted } from "./fields.js";
import { placeOf } from "./place.js";

export function mountPicker(site: Site, store: Store): void {
  const boxes = () => [...byId("picks").querySelectorAll("input")];

  store.watch(["dataset"], () => {
    const { dataset } = placeOf(site, store.state);
    const labels = plottable(dataset).map((field) => {
      const disabled = !hasRows(dataset, field);
      const box = Object.assign(element("input", ""), { type: "checkbox", value: field.name, disabled });
      return element("label", "", box, ...breakable(field.name), disabled ? " (not in this export)" : null);
    });
    byId("picks").replaceChildren(...labels);
    byId("picker").hidden = labels.length === 0;
  });

  store.watch(["dataset", "plots"], () => {
    const names = plotted(placeOf(site, store.state).dataset, store.state.plots);
    for (const box of boxes()) box.checked = names.includes(box.value);
    byId("picked").textContent = `Plots: ${names.length} of ${counted(boxes().length, "field")}`;
  });

  byId("picks").onchange = () => {
    // The other datasets of a mixture keep the picks that this one has no field for.
    const kept = (name: string) => boxes().every((box) => box.value !== name);
    const earlier = store.state.plots ?? site.datasets.flatMap((dataset) => plotted(dataset, null));
    const picked = boxes().flatMap((box) => (box.checked ? [box.value] : []));
    store.set({ plots: [...new Set([...earlier.filter(kept), ...picked])] });
  };
}
