/** A recipe as a file to download. */

import { element } from "../dom.js";
import { type Path, spansOf } from "./spans.js";
import { savedName } from "./syntax.js";

const ANCHORED = /^(\/|~|[a-z][a-z\d+.-]*:\/\/)/i;

/** `folder` is where the text's relative paths start from. */
export function download(text: string, folder: string | undefined): void {
  const href = URL.createObjectURL(new Blob([folder === undefined ? text : withAbsolutePaths(text, folder)]));
  Object.assign(element("a", ""), { href, download: savedName(text) }).click();
  URL.revokeObjectURL(href);
}

/** A recipe's files are looked for beside it, and the browser puts it somewhere else. */
function withAbsolutePaths(text: string, folder: string): string {
  let result = text;
  for (const { path, from, to, string } of spansOf(text).reverse()) {
    if (string === undefined || !namesFile(path, string) || ANCHORED.test(string)) continue;
    result = result.slice(0, from) + JSON.stringify(`${folder.replace(/\/$/, "")}/${string}`) + result.slice(to);
  }
  return result;
}

function namesFile(path: Path, value: string): boolean {
  const inDataset = path[0] === "datasets" ? path.slice(2) : path;
  const key = (inDataset[0] === "fields" ? inDataset.slice(2) : inDataset).join(".");
  // The other texts of `stats` are words, such as "stored".
  return key === "tokenize.file" || (key === "stats" && /[./]/.test(value));
}
