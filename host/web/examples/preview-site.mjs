// Samples what `epifeed preview` serves or has exported, and prints the digest that `epifeed sample` prints.
//
//     node preview-site.mjs URL [SEED [EPOCH [COUNT]]]

import { digest, open, parseJson, siteSource } from "epifeed";

const [url, seed = "0", epoch = "0", count = "8"] = process.argv.slice(2);
const site = parseJson(await (await fetch(new URL("site.json", url))).text());
const feed = await open(site.catalog, site.recipe, siteSource(url, site));

const stretch = { seed: BigInt(seed), epoch: BigInt(epoch), count: Math.min(Number(count), feed.samples) };
const plan = feed.plan(stretch.seed, stretch.epoch, feed.order(stretch));
console.log(digest(await feed.assemble(plan)));
