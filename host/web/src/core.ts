/** Loading the transpiled component, whose core modules lie beside the bundle. */

import { instantiate, type Root } from "../generated/epifeed.js";
import names from "../generated/modules.json";
import { EpifeedError } from "./error.js";

const modules = new Map<string, WebAssembly.Module>();
let loading: Promise<unknown> | undefined;

async function compile(name: string): Promise<void> {
  const url = new URL(name, import.meta.url);
  let bytes: BufferSource;
  if (url.protocol === "file:") {
    // Not an import, which bundlers for browsers would try to resolve.
    bytes = await process.getBuiltinModule("node:fs/promises").readFile(url);
  } else {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`cannot load ${url}: status ${response.status}`);
    // Streaming would need the right media type, which not every file server sends.
    bytes = await response.arrayBuffer();
  }
  modules.set(name, await WebAssembly.compile(bytes));
}

/** Compiles the modules once. After a failure, the next call tries again. */
export async function load(): Promise<void> {
  loading ??= Promise.all(names.map(compile)).catch((error) => {
    loading = undefined;
    throw error;
  });
  await loading;
}

/** A new instance, with a memory of its own. */
export function start(): Root {
  const find = (name: string) => {
    const module = modules.get(name);
    if (!module) throw new Error("the component is not loaded yet; await open() or loadProcessor() first");
    return module;
  };
  return instantiate(find, {});
}

/** Runs a call of the component, and turns its `error` into an EpifeedError. A trap passes through. */
export function call<T>(action: () => T): T {
  try {
    return action();
  } catch (error) {
    const { tag, val } = error as { tag?: "recipe" | "data"; val: string };
    throw tag ? new EpifeedError(tag, val) : error;
  }
}
