/** The scrubber's job: one episode's cameras at a step, and its plots. A field that cannot be read spoils no other. */

import { entry } from "../../src/error.js";
import type { Field } from "../../src/index.js";
import { toFailure } from "../failure.js";
import type { Jobs, View } from "../protocol.js";
import { type Camera, camerasOf } from "./cameras.js";
import { type Column, columnsOf } from "./columns.js";
import type { Sources } from "./sources.js";

let current: { key: string; cameras: Camera[] } | undefined;

export async function showStep(
  { dataset, episode, step, plotted, withPlots }: Jobs["step"]["request"],
  sources: Sources,
): Promise<Jobs["step"]["reply"]> {
  const key = `${dataset}/${episode}`;
  if (current?.key !== key) current = { key, cameras: camerasOf(sources, dataset, episode) };
  const { catalog } = entry(sources.site.datasets, dataset, "dataset");
  const columns = columnsOf(sources.of(dataset), catalog, episode, plotted);

  const valuesOf = (column: Column) =>
    column.at(step).catch((error) => {
      rethrowUnlessData(error);
      return [];
    });
  const [cameras, plots, values] = await Promise.all([
    Promise.all(current.cameras.map((camera) => camera.at(step).catch(broken(camera.field)))),
    withPlots ? Promise.all(columns.map((column) => column.plot().catch(broken(column.field)))) : null,
    Promise.all(columns.map(valuesOf)),
  ]);
  return { cameras, plots, values };
}

function broken({ name }: Field): (error: unknown) => View {
  return (error) => {
    rethrowUnlessData(error);
    return { name, notes: [], kind: "broken", message: toFailure(error).message };
  };
}

/** A lost server or a crash is no fault of one field. */
function rethrowUnlessData(error: unknown): void {
  const { kind } = toFailure(error);
  if (kind === "server" || kind === "crash") throw error;
}
