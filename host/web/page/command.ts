/** The command that prints the same digest as the page. */

import type { Site } from "../src/site.js";
import type { State } from "./state.js";

function quote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** A path that starts with a dash would be taken for an option. */
function path(typed: string): string {
  return quote(typed.startsWith("-") ? `./${typed}` : typed);
}

export function savedName(text: string): string {
  return text.trimStart().startsWith("{") ? "preview.json" : "preview.toml";
}

/** `unsaved` names the recipe's file if the user has yet to save it. */
export function command(site: Site, state: State): { parts: string[]; unsaved: string | null } {
  const unsaved = site.live && state.recipe === null ? null : savedName(state.recipe ?? site.recipe_text);
  const file = unsaved ?? site.recipe_file;
  const parts = ["epifeed sample", path(site.dataset)];
  if (file) parts.push(`--recipe ${path(file)}`);
  parts.push(`--seed ${state.seed}`);
  if (state.epoch) parts.push(`--epoch ${state.epoch}`);
  if (state.start) parts.push(`--start ${state.start}`);
  parts.push(`--count ${state.count}`);
  return { parts, unsaved };
}
