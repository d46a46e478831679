// Samples a zarr replay buffer that zarrita reads, and prints the digest that `epifeed sample` prints.
//
//     node replay-buffer.mjs BUFFER.zarr RECIPE.json

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import FileSystemStore from "@zarrita/storage/fs";
import { digest, open, parseJson } from "epifeed";
import * as zarr from "zarrita";

const [path, recipeFile] = process.argv.slice(2);
const root = zarr.root(new FileSystemStore(path));
const openArray = (key) => zarr.open(root.resolve(key), { kind: "array" });

const ends = Array.from((await zarr.get(await openArray("meta/episode_ends"))).data, Number);
const starts = [0, ...ends];
const folders = (await readdir(join(path, "data"), { withFileTypes: true })).filter((entry) => entry.isDirectory());
const arrays = await Promise.all(folders.map(({ name }) => openArray(`data/${name}`)));

const catalog = {
  episodes: ends.map((end, number) => ({ number, steps: end - starts[number] })),
  fields: arrays.map(({ dtype, shape }, field) => ({
    name: folders[field].name,
    dtype,
    shape: shape.slice(1),
    kind: dtype === "uint8" && shape.length === 4 ? "picture" : "array",
  })),
};

/** @type {import("epifeed").Source} */
const source = {
  async rows(field, episode, start, count) {
    const first = starts[episode] + start;
    const whole = catalog.fields[field].shape.map(() => null);
    const { data } = await zarr.get(arrays[field], [zarr.slice(first, first + count), ...whole]);
    return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  },

  async frame(field, episode, step) {
    const [height, width, channels] = catalog.fields[field].shape;
    return {
      format: { height, width, encoding: { packed: { dtype: "uint8", channels } } },
      planes: [{ bytes: await source.rows(field, episode, step, 1), stride: width * channels }],
    };
  },
};

const seed = 0;
const epoch = 0;
const feed = await open(catalog, parseJson(await readFile(recipeFile, "utf8")), source);
const picks = feed.order({ seed, epoch, count: Math.min(8, feed.samples) });
const batch = await feed.assemble(feed.plan(seed, epoch, picks));

for (const [name, { dtype, shape }] of Object.entries(batch)) console.log(name, dtype, shape);
console.log(`anchored at steps ${batch.frame_index.values.join(", ")}`);
console.log(digest(batch));
