/** The command that prints the same digest as the page. */

import { byId, element, say } from "../dom.js";
import type { Site } from "../site.js";
import { type State, shownCount } from "../state.js";
import { savedName } from "./syntax.js";

function quote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** A path that starts with a dash would be taken for an option. */
function path(typed: string): string {
  return quote(typed.startsWith("-") ? `./${typed}` : typed);
}

/** With an exclusion, the samples are those of a recipe that the user has yet to write. */
export function showCommand({ description }: Site, state: State, hasExclusion: boolean): void {
  const isOnDisk = description.live && state.recipe === null && !hasExclusion;
  const file = isOnDisk ? description.recipe_file : savedName(state.recipe ?? description.recipe_text);
  const parts = ["epifeed sample", path(description.dataset)];
  if (file) parts.push(`--recipe ${path(file)}`);
  if (description.episode_layout) parts.push(`--episode-layout ${quote(description.episode_layout)}`);
  parts.push(`--seed ${state.seed}`);
  if (state.epoch) parts.push(`--epoch ${state.epoch}`);
  if (state.start) parts.push(`--start ${state.start}`);
  parts.push(`--count ${shownCount(state)}`);
  byId("command").replaceChildren(...parts.flatMap((part) => [" ", element("span", "", part)]).slice(1));
  const steps = hasExclusion ? "Put the lines shown above the samples into the recipe, and save it" : "Save the recipe";
  const elsewhere = description.live ? "" : " Give the command your own path to the data.";
  say("command-note", isOnDisk ? null : `${steps} as ${file} first.${elsewhere}`);
}
