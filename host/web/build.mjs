// node build.mjs COMPONENT.wasm OUT_DIR    the preview page, as flat files
// node build.mjs --package COMPONENT.wasm  the package, in dist/

import { execFileSync } from "node:child_process";
import { copyFile, mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { transpileBytes } from "@bytecodealliance/jco-transpile";
import { build } from "esbuild";

const here = import.meta.dirname;
const bundling = { absWorkingDir: here, bundle: true, format: "esm", target: "es2022", logLevel: "warning" };

/** Leaves an equal file untouched, so that whatever watches this folder sees no change. */
async function update(path, bytes) {
  const old = await readFile(path).catch(() => undefined);
  if (old?.equals(bytes)) return;
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, bytes);
}

/** Writes the component's bindings into generated/, and its core modules into `out`. */
async function transpile(component, out) {
  const { files } = await transpileBytes(await readFile(component), {
    name: "epifeed",
    instantiation: "sync",
    base64Cutoff: 0,
    nodejsCompat: false,
    wasiShim: false,
    noComponentErrorWrapping: true,
    perfSyncFastPath: true,
    emitTypescriptDeclarations: true,
  });
  const modules = [];
  for (const [path, bytes] of Object.entries(files)) {
    const isModule = path.endsWith(".wasm");
    if (isModule) modules.push(basename(path));
    await update(join(isModule ? out : join(here, "generated"), path), bytes);
  }
  await update(join(here, "generated/modules.json"), Buffer.from(JSON.stringify(modules)));
}

/** An export passes the page on, so the page carries the licences of the packages in it. The wheel lists them too. */
async function writeLicences(inputs, out) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []).sort());
  const notices = [];
  for (const folder of folders) {
    const { name, version } = JSON.parse(await readFile(join(here, folder, "package.json")));
    const licence = (await readdir(join(here, folder))).find((file) => /^licen[cs]e/i.test(file));
    notices.push(`${name} ${version}\n\n${await readFile(join(here, folder, licence))}`);
  }
  await writeFile(join(out, "licences.txt"), notices.join("\n\n"));
  await update(join(here, "generated/bundled.json"), Buffer.from(JSON.stringify([...folders])));
}

async function buildPage(component, out) {
  await transpile(component, out);
  const entryPoints = [
    { in: "page/main.ts", out: "page" },
    { in: "page/worker.ts", out: "worker" },
    { in: "page/page.css", out: "page" },
  ];
  const options = { ...bundling, entryPoints, outdir: out, minify: true, splitting: true, metafile: true };
  const { metafile } = await build(options);
  await writeLicences(Object.keys(metafile.inputs), out);
  await copyFile(join(here, "page/index.html"), join(out, "index.html"));
}

async function buildPackage(component) {
  const out = join(here, "dist");
  await rm(out, { recursive: true, force: true });
  await transpile(component, out);
  await build({ ...bundling, entryPoints: ["src/index.ts"], outdir: out });
  const tsc = join(here, "node_modules/typescript/bin/tsc");
  execFileSync(process.execPath, [tsc, "-p", join(here, "tsconfig.package.json")], { stdio: "inherit" });
}

// npm runs scripts in the package's folder, and says where the user was.
const fromUser = (path) => resolve(process.env.npm_lifecycle_event === "build" ? process.env.INIT_CWD : "", path);
const [first, second, ...rest] = process.argv.slice(2);
if (second === undefined || rest.length > 0) {
  console.error("usage: node build.mjs COMPONENT.wasm OUT_DIR, or npm run build -- COMPONENT.wasm");
  process.exitCode = 2;
} else if (first === "--package") {
  await buildPackage(fromUser(second));
} else {
  await buildPage(resolve(first), resolve(second));
}
