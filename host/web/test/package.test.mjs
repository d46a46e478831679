// What the package adds to the component: conversions, errors and fetching. Digests are in tests/golden/test_hosts.py.

import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateSync } from "node:zlib";
import { digest, open, parseJson, siteSource, toJson } from "epifeed";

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

test("a mixture is refused, as its datasets would all be read from one source", async () => {
  const catalogs = [catalogOf(2, NUMBER), catalogOf(3, NUMBER)];
  const recipe = { datasets: [{ path: "a" }, { path: "b" }] };
  await assert.rejects(open(catalogs, recipe, {}), { kind: "recipe", message: /mixture/ });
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
