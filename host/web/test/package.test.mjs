// What the package adds to the component: conversions, errors and fetching. Digests are in tests/golden.

import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateSync } from "node:zlib";
import { digest, loadProcessor, open, parseJson, siteSource, toJson } from "epifeed";

const bytesOf = (values) => new Uint8Array(values.buffer);
const catalogOf = (steps, ...fields) => ({ episodes: [{ number: 4, steps }], fields });
const inOrder = (feed) => feed.assemble(feed.plan(0, 0, feed.order({ shuffle: false, count: feed.samples })));

const NUMBER = { name: "x", dtype: "float32", shape: [] };
const PICTURE = { name: "camera", dtype: "uint8", shape: [1, 2, 3], kind: "picture" };
const TEXT = { name: "note", dtype: "text", shape: [] };

/** A source over one episode's array. */
const holding = (values) => ({ rows: async (_field, _episode, at, count) => bytesOf(values.slice(at, at + count)) });

/** A source over a site with these files, and the paths that it has asked for. Nothing touches the network. */
function fakeSite(context, site, files) {
  const asked = [];
  context.mock.method(globalThis, "fetch", async (url) => {
    const path = url.pathname.replace("/site/", "");
    asked.push(path);
    return path in files ? new Response(files[path]) : new Response("no such row", { status: 404 });
  });
  return [siteSource("http://127.0.0.1/site/index.html?seed=1", { episodes: [{ position: 0 }], ...site }), asked];
}

test("float16 is widened, and int64 comes as bigints", async () => {
  const halves = Uint16Array.of(0x3c00, 0xc100, 0x0001, 0x8000, 0x7bff, 0xfc00, 0x7e00);
  const batch = await inOrder(await open(catalogOf(7, { ...NUMBER, dtype: "float16" }), {}, holding(halves)));
  assert.deepEqual([...batch.x.values], [1, -2.5, 2 ** -24, -0, 65504, -Infinity, NaN]);
  assert.deepEqual([batch.x.shape, batch.x.bytes], [[7], bytesOf(halves)]);
  assert.deepEqual(batch.episode_index.values, new BigInt64Array(7).fill(4n));
});

test("texts come back as they went in", async () => {
  const texts = ["", "\ufeffmarked", "größer 🤖"];
  const source = { rows: async (_field, _episode, step) => new TextEncoder().encode(texts[step]) };
  assert.deepEqual((await inOrder(await open(catalogOf(3, TEXT), {}, source))).note.values, texts);
});

test("a digest goes on from an earlier one", async () => {
  const feed = await open(catalogOf(5, NUMBER), {}, holding(Float32Array.of(1, 2, 3, 4, 5)));
  const part = (start, count) => feed.assemble(feed.plan(3, 1, feed.order({ seed: 3, epoch: 1, start, count })));
  assert.equal(digest(await part(2, 3), digest(await part(0, 2))), digest(await part(0, 5)));
});

test("an error says whether the recipe or the data is at fault", async () => {
  const catalog = catalogOf(2, NUMBER);
  await assert.rejects(open(catalog, { fields: { y: {} } }, {}), { name: "EpifeedError", kind: "recipe" });
  await assert.rejects(inOrder(await open(catalog, {}, holding(Uint8Array.of(1, 2)))), { kind: "data" });
  await assert.rejects(inOrder(await open(catalogOf(2, PICTURE), {}, {})), { kind: "data", message: /frame\(\)/ });
});

test("each dataset of a mixture is read from its own source", async () => {
  const catalogs = [catalogOf(2, NUMBER), catalogOf(3, NUMBER)];
  const recipe = { datasets: [{ path: "a" }, { path: "b" }] };
  const sources = [holding(Float32Array.of(1, 2)), holding(Float32Array.of(7, 8, 9))];
  const batch = await inOrder(await open(catalogs, recipe, sources));
  assert.deepEqual([...batch.x.values], [1, 2, 7, 8, 9]);
  assert.deepEqual([...batch.dataset_index.values], [0n, 0n, 1n, 1n, 1n]);
  await assert.rejects(open(catalogs, recipe, sources[0]), { kind: "recipe", message: /a source for each/ });
});

test("a seed that is not exactly a u64 is refused", async () => {
  const feed = await open(catalogOf(2, NUMBER), {}, {});
  assert.equal(feed.order({ seed: 2n ** 64n - 1n, count: 2 }).length, 2);
  for (const seed of [-1, 0.5, 2 ** 53, 2n ** 64n]) assert.throws(() => feed.order({ seed, count: 1 }), RangeError);
});

test("JSON keeps 64-bit integers and the sign of a zero", () => {
  const text = '{"seed":18446744073709551615,"pad":-9223372036854775808,"min":-0.0,"a":"\\" 18446744073709551615"}';
  assert.equal(parseJson(text).seed, 2n ** 64n - 1n);
  assert.equal(toJson(parseJson(text)), text);
});

test("a site's column is fetched once, and a failure is not kept", async (context) => {
  const files = {};
  const [source, asked] = fakeSite(context, { live: true, catalog: catalogOf(3, NUMBER) }, files);
  await assert.rejects(source.rows(0, 0, 0, 1), { kind: "data", message: "no such row" });
  files["rows/0/0"] = Float32Array.of(5, 6, 7);
  const rows = await Promise.all([source.rows(0, 0, 0, 1), source.rows(0, 0, 1, 2)]);
  assert.deepEqual(rows, [bytesOf(Float32Array.of(5)), bytesOf(Float32Array.of(6, 7))]);
  await assert.rejects(source.rows(0, 0, 2, 2), { message: /ends before step 3/ });
  assert.deepEqual(asked, ["rows/0/0", "rows/0/0"]);
});

test("an export gives the pictures that it holds, and refuses others", async (context) => {
  const catalog = catalogOf(1, PICTURE);
  const { inputs } = await open(catalog, {}, {});
  const files = { "prepared/0/0/0": deflateSync(Uint8Array.of(3, 10, 20, 30, 1, 255, 0)) };
  const [source] = fakeSite(context, { live: false, catalog, inputs }, files);
  const batch = await inOrder(await open(catalog, {}, source));
  assert.deepEqual([...batch.camera.values], [10, 20, 30, 11, 19, 30]);
  const resized = await open(catalog, { fields: { camera: { resize: [2, 2] } } }, source);
  await assert.rejects(inOrder(resized), { kind: "recipe", message: /no pictures of "camera"/ });
});

test("the pictures of an export of version 1 are found by the names that it gave them", async () => {
  const { inputs } = await open(catalogOf(1, PICTURE), {}, {});
  assert.equal(inputs[0].picture, "89aa5af3f072a09a");
});

test("a site whose recipe was refused gives the reason", () => {
  const refusal = { kind: "recipe", message: "unknown key" };
  assert.throws(() => siteSource("http://127.0.0.1/", { live: true, recipe: null, refusal }), refusal);
});

const SAVED = {
  format: "epifeed-processor",
  version: 1,
  fps: null,
  sources: [
    { name: "q", dtype: "float32", shape: [2] },
    { name: "command", dtype: "float32", shape: [2] },
    { name: "closed", dtype: "bool", shape: [] },
    { name: "count", dtype: "int64", shape: [] },
    PICTURE,
    TEXT,
  ],
  groups: {},
  fields: {
    state: { from: "q", offsets: [-1, 0], divide: 2 },
    goal: { from: "q", at: "last" },
    action: { from: "command", offsets: [0, 1], relative: { to: "q" }, width: 3 },
    closed: {},
    count: {},
    camera: { resize: [1, 1], filter: "area" },
    note: {},
  },
  fixed: [],
};
const processorOf = (changes) => loadProcessor(JSON.stringify({ ...SAVED, ...changes }));
const listed = ({ dtype, shape, values }) => [dtype, shape, [...values]];

test("a processor keeps a history and a goal until its reset, apart from other processors", async () => {
  const [processor, other] = await Promise.all([processorOf(), processorOf()]);
  assert.deepEqual(
    processor.sources.map((source) => source.name),
    ["q", "command", "closed", "count", "camera", "note"],
  );
  processor.setGoal({ q: [9, 8] });
  processor.observe({ q: [2, 4] });
  other.observe({ q: [0, 0] });
  const second = processor.observe({ q: [6, 8] });
  processor.reset();
  const afresh = processor.observe({ q: [6, 8] });
  assert.deepEqual(listed(second.state), ["float32", [2, 2], [1, 2, 3, 4]]);
  assert.deepEqual(listed(second.goal), ["float32", [2], [9, 8]]);
  assert.deepEqual(Object.keys(afresh), ["state", "state_is_pad"]);
  assert.deepEqual(listed(afresh.state_is_pad), ["bool", [2], [1, 0]]);
});

test("a step's numbers may be in any kind of array, or in part of one", async () => {
  const processor = await processorOf();
  const forms = [
    [2, 4],
    Float32Array.of(0, 2, 4, 0).subarray(1, 3),
    Int16Array.of(2, 4),
    BigInt64Array.of(2n, 4n),
    Buffer.from([2, 4]),
    { values: [2, 4], shape: [2] },
  ];
  for (const q of forms) {
    processor.reset();
    assert.deepEqual([...processor.observe({ q }).state.values], [1, 2, 1, 2]);
  }
});

test("pictures, texts and single values are taken, and other names ignored", async () => {
  const camera = { values: Uint8ClampedArray.of(10, 20, 30, 30, 40, 50), shape: [2, 1, 3] };
  const inputs = (await processorOf()).observe({ camera, note: "größer 🤖", closed: true, count: 7, log: new Map() });
  assert.deepEqual(listed(inputs.camera), ["uint8", [1, 1, 3], [20, 30, 40]]);
  assert.deepEqual(listed(inputs.note), ["text", [], ["größer 🤖"]]);
  assert.deepEqual(
    [listed(inputs.closed), listed(inputs.count)],
    [
      ["bool", [], [1]],
      ["int64", [], [7n]],
    ],
  );
});

test("a processor takes the tensors of a batch as they are", async () => {
  const processor = await processorOf();
  const inputs = processor.observe({ closed: true, count: 7, note: "lift" });
  assert.deepEqual(processor.observe(inputs), inputs);
});

test("a prediction is restored by the last observation, as float64 only if it is", async () => {
  const processor = await processorOf();
  processor.observe({ q: [10, 20] });
  const predicted = { values: Float32Array.of(1, 2, 9, 3, 4, 9), shape: [1, 2, 3] };
  assert.deepEqual(listed(processor.restore("action", predicted)), ["float32", [1, 2, 2], [11, 22, 13, 24]]);
  assert.deepEqual(listed(processor.restore("action", [0.1, 0, 0])), ["float64", [2], [10.1, 20]]);
});

test("a processor's refusal names the cause, and changes nothing", async () => {
  const processor = await processorOf();
  assert.throws(() => processor.restore("action", [0, 0, 0]), { kind: "recipe", message: /relative to "q"/ });
  processor.observe({ q: [2, 4] });
  const refused = [
    [() => processor.observe({ q: [1, 2, 3] }), "data", /"q" has the shape \[3\]/],
    [() => processor.observe({ q: [[1, 2]] }), "data", /"q" is no array/],
    [() => processor.observe({ q: null }), "data", /"q" is no array/],
    [() => processor.observe({ q: { values: [1, 2], shape: [-2] } }), "data", /"q" is no array/],
    [() => processor.observe({ q: { values: [1, 2], shape: 2 } }), "data", /"q" is no array/],
    [() => processor.observe({ q: { values: [1], shape: [2] } }), "data", /"q"/],
    [() => processor.observe({ q: [0, 0], camera: new Uint8Array(6) }), "data", /\[height, width, 3\]/],
    [() => processor.observe({ q: [0, 0], count: 0.5 }), "data", /"count" has values that are no int64/],
    [() => processor.observe({ state: [0, 0] }), "recipe", /pass the stored field "q"/],
    [() => processor.setGoal({ note: "lift" }), "recipe", /no field takes these as its goal/],
    [() => processor.restore("actions", [0, 0, 0]), "recipe", /no field "actions"/],
    [() => processor.restore("action", new Float32Array(6)), "data", /must end in \[3\]/],
    [() => processor.restore("action", [0, NaN, 0]), "data", /dimension 1 would be NaN/],
  ];
  for (const [call, kind, message] of refused) assert.throws(call, { name: "EpifeedError", kind, message });
  assert.deepEqual([...processor.observe({ q: [6, 8] }).state.values], [1, 2, 3, 4]);
});

test("a file that is no processor of this version is refused", async () => {
  await assert.rejects(loadProcessor("processor.json"), { name: "EpifeedError", message: /no saved processor/ });
  await assert.rejects(processorOf({ version: 2 }), { name: "EpifeedError", message: /version 2; upgrade/ });
});
