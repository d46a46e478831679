// Runs a saved processor in a control loop, and prints the digest of all that it gave. The robot and the policy are
// stand-ins that make patterns of whole numbers, so any host can repeat them.
//
//     node control-loop.mjs PROCESSOR.json FIELD HORIZON WIDTH

import { readFile } from "node:fs/promises";
import { digest, loadProcessor } from "epifeed";

const STEPS = 5;

const [file, field, ...sides] = process.argv.slice(2);
const processor = await loadProcessor(await readFile(file, "utf8"));

const levels = (shape, salt) =>
  Uint8Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, at) => (at * at + 31 * at + 57 * salt) % 251);
const numbers = (shape, salt) => ({ shape, values: Float32Array.from(levels(shape, salt), (x) => x / 128 - 1) });

/** A real robot reads its cameras and joints here, by the dataset's names. */
function sense(step) {
  const read = ({ dtype, kind, shape }, position) => {
    if (dtype === "text") return kind.labels?.[0] ?? "stack the cups";
    return dtype.startsWith("float") ? numbers(shape, step + position) : { shape, values: levels(shape, step) };
  };
  return Object.fromEntries(processor.sources.map((source, position) => [source.name, read(source, position)]));
}

/** A real policy is run on `inputs` here. */
const predict = (_inputs, step) => numbers(sides.map(Number), 100 + step);

/** Models and `digest` take a batch axis. */
const batchOf = (tensors) =>
  Object.fromEntries(Object.entries(tensors).map(([name, own]) => [name, { ...own, shape: [1, ...own.shape] }]));

let chain = "";
processor.reset();
for (let step = 0; step < STEPS; step++) {
  const inputs = batchOf(processor.observe(sense(step)));
  const commands = processor.restore(field, predict(inputs, step));
  const next = Array.from(commands.values.subarray(0, commands.shape.at(-1)), (value) => value.toFixed(3));
  console.log(`step ${step}: ${Object.keys(inputs).join(", ")} -> ${next.join(" ")}`);
  chain = digest(batchOf({ [field]: commands }), digest(inputs, chain));
}
console.log(chain);
