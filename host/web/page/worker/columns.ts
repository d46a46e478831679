/** An episode's stored numbers, in their own dtype and not as a recipe would convert them. */

import { toTensor } from "../../src/batch.js";
import { entry } from "../../src/error.js";
import type { Catalog, Field, Source } from "../../src/index.js";
import { MOST_PLOTTED_VALUES, valueCount } from "../episode/fields.js";
import type { View } from "../protocol.js";
import { linesOf } from "./curves.js";

export interface Column {
  field: Field;
  plot(): Promise<View>;
  /** Empty past the field's last row. */
  at(step: number): Promise<(number | bigint)[]>;
}

export function columnsOf(source: Source, catalog: Catalog, episode: number, names: string[]): Column[] {
  const { steps } = entry(catalog.episodes, episode, "episode");
  return names.map((name) => {
    const position = catalog.fields.findIndex((field) => field.name === name);
    const field = entry(catalog.fields, position, "field");
    const width = valueCount(field);
    const rows = width ? Math.min(field.lengths?.[episode] ?? steps, steps) : 0;
    const read = async (start: number, count: number) =>
      toTensor(field.dtype, new BigUint64Array(), await source.rows(position, episode, start, count)).values;
    return {
      field,
      async plot() {
        if (rows === 0) return { name, notes: ["empty"], kind: "words", words: [] };
        const real = [...Array(width).keys()];
        const series = { name, values: await read(0, rows), width, steps, names: field.names ?? [], real };
        return linesOf(series, MOST_PLOTTED_VALUES);
      },
      at: async (step) => (step < rows ? ([...(await read(step, 1))] as (number | bigint)[]) : []),
    };
  });
}
