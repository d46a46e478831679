/** The episode and step that the episode pane shows. */

import type { SiteEpisode } from "../../src/index.js";
import type { Dataset } from "../../src/site/description.js";
import type { Site } from "../site.js";
import type { State } from "../state.js";

export interface Place {
  dataset: Dataset;
  /** Of the dataset in the site. */
  datasetPosition: number;
  episode: SiteEpisode;
  step: number;
}

/** The place that the state names, or the nearest that the site has. */
export function placeOf({ datasets }: Site, state: State): Place {
  const datasetPosition = state.dataset < datasets.length ? state.dataset : 0;
  const dataset = datasets[datasetPosition];
  const episode = dataset?.episodes.find(({ position }) => position === state.episode) ?? dataset?.episodes[0];
  if (!dataset || !episode) throw new Error("The dataset has no episodes.");
  return { dataset, datasetPosition, episode, step: Math.max(Math.min(state.step, episode.steps - 1), 0) };
}

/** How many entries of the catalog share each episode's number. */
export function variantsOf({ catalog: { episodes } }: Dataset): number {
  return episodes.filter(({ number }) => number === episodes[0]?.number).length;
}
