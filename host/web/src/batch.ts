/** The component's tensors as typed arrays, and their digest. */

import type { Root } from "../generated/epifeed.js";
import { call, start } from "./core.js";
import type { Dtype } from "./types.js";

/** Flat and row-major. A bool is 0 or 1, and float16 is widened to a Float32Array. */
export type Values =
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Float32Array
  | Float64Array
  | string[];

export interface Tensor {
  dtype: Dtype;
  /** In a batch, the batch axis comes first. */
  shape: number[];
  /** As the component gave them. `values` shares their memory, except for text and float16. */
  bytes: Uint8Array;
  values: Values;
}

export type Batch = Record<string, Tensor>;

export const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

function widenHalf(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = bits & 1023;
  if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

function splitTexts(buffer: ArrayBuffer): string[] {
  const view = new DataView(buffer);
  // Without the option, a text would lose a leading byte order mark.
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const texts = [];
  for (let at = 0; at < buffer.byteLength; ) {
    const length = view.getUint32(at, true);
    texts.push(decoder.decode(new Uint8Array(buffer, at + 4, length)));
    at += 4 + length;
  }
  return texts;
}

export function toTensor(dtype: Dtype, shape: BigUint64Array, given: Uint8Array): Tensor {
  const bytes = given.byteLength === given.buffer.byteLength ? given : given.slice();
  const buffer = bytes.buffer as ArrayBuffer;
  let values: Values;
  if (dtype === "text") values = splitTexts(buffer);
  else if (dtype === "float16") values = Float32Array.from(new Uint16Array(buffer), widenHalf);
  else values = new ARRAYS[dtype](buffer);
  return { dtype, shape: Array.from(shape, Number), bytes, values };
}

/** A tensor as it crosses the boundary. */
export interface NamedTensor {
  name: string;
  dtype: string;
  shape: BigUint64Array;
  bytes: Uint8Array;
}

export function toBatch(tensors: NamedTensor[]): Batch {
  return Object.fromEntries(
    tensors.map(({ name, dtype, shape, bytes }) => [name, toTensor(dtype as Dtype, shape, bytes)]),
  );
}

let hasher: Root["sampling"] | undefined;

/** Extends a hex digest by a batch's samples. How samples are cut into batches does not matter. */
export function digest(batch: Batch, previous = ""): string {
  const tensors = Object.entries(batch).map(([name, { dtype, shape, bytes }]) => {
    return { name, dtype, shape: BigUint64Array.from(shape, BigInt), bytes };
  });
  // An instance that has trapped is of no more use, so it is kept only after a success.
  const core = hasher ?? start().sampling;
  hasher = undefined;
  const result = call(() => core.digest(previous, tensors));
  hasher = core;
  return result;
}
