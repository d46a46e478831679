/** A recipe on a robot: the component's processor, with typed arrays in and out. */

import { ARRAYS, type Batch, type NamedTensor, type Tensor, toBatch, toTensor, type Values } from "./batch.js";
import { call, load, start } from "./core.js";
import { EpifeedError } from "./error.js";
import type { Dtype, Field } from "./types.js";

/** Flat and row-major. Plain numbers count as float64. A canvas's `Uint8ClampedArray` counts as uint8. */
export type Numbers = Exclude<Values, string[]> | Uint8ClampedArray | readonly number[];

/** One value of a step. Numbers without a shape are a vector, so a picture needs its height, width and channels. */
export type Given = string | number | boolean | Numbers | { values: Numbers | Values; shape: readonly number[] };

/** It keeps the history of one episode, so give each robot its own. A call that throws an EpifeedError changes nothing. */
export interface Processor {
  /** The stored fields that it takes. */
  readonly sources: Field[];
  /** Begins a new episode, without a history or a goal. */
  reset(): void;
  /** Takes one raw step by stored names, and gives the fields that are known by now, without a batch axis. */
  observe(step: Record<string, Given>): Batch;
  /** Takes the raw step that goal fields hold, until the next goal or reset. */
  setGoal(goal: Record<string, Given>): void;
  /** Turns a field's values, with any leading axes, into stored units, form and order, by the last observation. */
  restore(field: string, predicted: Given): Tensor;
}

/** Of two types that share an array, a given one counts as the unsigned integer. */
const DTYPES = Object.entries(ARRAYS).filter(([dtype]) => dtype !== "bool" && dtype !== "float16");

function textTensor(name: string, text: string): NamedTensor {
  const encoded = new TextEncoder().encode(text);
  const bytes = new Uint8Array(4 + encoded.length);
  new DataView(bytes.buffer).setUint32(0, encoded.length, true);
  bytes.set(encoded, 4);
  return { name, dtype: "text", shape: new BigUint64Array(), bytes };
}

function numberTensor(name: string, numbers: unknown, shape?: readonly number[]): NamedTensor {
  const isPlain = Array.isArray(numbers) && numbers.every((value) => typeof value === "number");
  const array = isPlain ? Float64Array.from(numbers) : numbers;
  const dtype = array instanceof Uint8ClampedArray ? "uint8" : DTYPES.find(([, kind]) => array instanceof kind)?.[0];
  const isShape = Array.isArray(shape) && shape.every((side) => Number.isSafeInteger(side) && side >= 0);
  if (!dtype || (shape !== undefined && !isShape)) {
    throw new EpifeedError("data", `"${name}" is no array; pass a typed array or a flat list, or { values, shape }`);
  }
  const { buffer, byteOffset, byteLength, length } = array as Uint8Array;
  const bytes = new Uint8Array(buffer, byteOffset, byteLength);
  return { name, dtype, shape: BigUint64Array.from(shape ?? [length], BigInt), bytes };
}

function toNamed(name: string, given: Given): NamedTensor {
  if (typeof given === "string") return textTensor(name, given);
  if (typeof given === "number" || typeof given === "boolean") return numberTensor(name, [Number(given)], []);
  const hasShape = typeof given === "object" && given !== null && "shape" in given;
  if (!hasShape) return numberTensor(name, given);
  const only = given.values?.length === 1 ? given.values[0] : undefined;
  return typeof only === "string" ? textTensor(name, only) : numberTensor(name, given.values, given.shape);
}

/** Takes the text of a file that a loader's processor saved, or throws an EpifeedError. */
export async function loadProcessor(saved: string): Promise<Processor> {
  await load();
  const processor = call(() => start().processing.Processor.load(saved));
  const { sources }: { sources: Field[] } = JSON.parse(processor.describe());
  const names = new Set(sources.map((source) => source.name));
  // The component looks only at the names of the others, whose values may be anything.
  const toStep = (step: Record<string, Given>) =>
    (step instanceof Map ? [...step] : Object.entries(step)).map(([name, given]) =>
      toNamed(name, names.has(name) ? given : 0),
    );

  return {
    sources,
    reset: () => processor.reset(),
    observe: (step) => toBatch(call(() => processor.observe(toStep(step)))),
    setGoal: (goal) => call(() => processor.setGoal(toStep(goal))),
    restore(field, predicted) {
      const { dtype, shape, bytes } = call(() => processor.restore(toNamed(field, predicted)));
      return toTensor(dtype as Dtype, shape, bytes);
    },
  };
}
