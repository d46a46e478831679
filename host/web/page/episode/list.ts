/** The list of episodes, and its filter. */

import type { SiteEpisode } from "../../src/index.js";
import { byId, element } from "../dom.js";
import type { Server } from "../server.js";
import type { Finding, Site } from "../site.js";
import type { Store } from "../state.js";
import { counted } from "../text.js";
import { placeOf, variantsOf } from "./place.js";

const MOST_LISTED = 200;

interface Listed {
  /** A position in the site. */
  dataset: number;
  episode: SiteEpisode;
  tasks: string[];
  /** What else tells it from the others. */
  details: string[];
}

export class EpisodeList {
  readonly #site: Site;
  readonly #store: Store;
  readonly #list = byId("episodes");
  readonly #search = byId<HTMLInputElement>("search");
  /** For each dataset, its episodes. */
  readonly #listed: Listed[][];
  /** For each dataset, the worst finding in each episode, by its number. */
  readonly #severities: Map<number | null, Finding["severity"]>[];

  constructor({ site }: Server, store: Store) {
    this.#site = site;
    this.#store = store;
    this.#severities = site.datasets.map(() => new Map());
    this.#listed = site.datasets.map((described, dataset) => {
      const variants = variantsOf(described);
      return described.episodes.map((episode) => {
        const details = [episode.name, variants > 1 ? `variant ${episode.position % variants}` : null];
        return {
          dataset,
          episode,
          tasks: episode.task ? [episode.task] : [],
          details: details.flatMap((it) => it ?? []),
        };
      });
    });
    this.#list.onkeydown = (event) => {
      if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.move(event.key === "ArrowUp" ? -1 : 1);
    };
    this.#search.oninput = () => this.#draw();
    // So that the keys work on what it has found.
    this.#search.onkeydown = ({ key }) => key !== "Enter" || this.#search.blur();
    store.watch(["dataset", "episode"], () => this.#draw());
  }

  /** Takes all the tasks of each of a dataset's episodes. The site's description has only the first. */
  setTasks(dataset: number, tasks: string[][]): void {
    this.#listed[dataset]?.forEach((listed, position) => {
      listed.tasks = [...new Set([...listed.tasks, ...(tasks[position] ?? [])])];
    });
    this.#draw();
  }

  mark(dataset: number, findings: Finding[]): void {
    const severities = this.#severities[dataset];
    for (const { episode, severity } of findings) {
      if (severities?.get(episode) !== "fault") severities?.set(episode, severity);
    }
    this.#draw();
  }

  /** Goes to the nearest episode that the filter lists, after the present one or, if `by` is negative, before it. */
  move(by: number): void {
    const all = this.#listed.flat();
    const present = all.findIndex(this.#presentTest());
    const candidates = by > 0 ? all.slice(present + 1) : all.slice(0, present).reverse();
    const next = candidates.find(this.#filterTest());
    if (next) this.#open(next);
  }

  #open({ dataset, episode }: Listed): void {
    this.#store.goTo({ dataset, episode: episode.position, step: 0 });
  }

  #presentTest(): (listed: Listed) => boolean {
    const place = placeOf(this.#site, this.#store.state);
    return ({ episode }) => episode === place.episode;
  }

  /** Each word must occur somewhere, in any order. */
  #filterTest(): (listed: Listed) => boolean {
    const words = this.#search.value.toLowerCase().match(/\S+/g);
    return (listed) => {
      if (!words) return true;
      const { episode, tasks, details } = listed;
      const text = [episode.number, this.#datasetName(listed), ...tasks, ...details].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
  }

  #datasetName({ dataset }: Listed): string {
    return (this.#site.isMixture && this.#site.datasets[dataset]?.dataset) || "";
  }

  #row(listed: Listed, isPresent: boolean): HTMLElement {
    const { dataset, episode, tasks, details } = listed;
    const severity = this.#severities[dataset]?.get(episode.number);
    const about = (more: string[]) => [this.#datasetName(listed), ...tasks, ...more].filter(Boolean).join(" · ");
    const made = element(
      "button",
      "",
      element("b", "", String(episode.number)),
      element("span", "about", about(details.map((detail) => detail.replace(/.*\//, "")))),
      severity ? element("span", `badge ${severity}`, severity) : null,
      element("span", "quiet", counted(episode.steps, "step")),
    );
    made.title = about(details);
    made.onclick = () => this.#open(listed);
    if (isPresent) made.ariaCurrent = "true";
    else made.tabIndex = -1;
    return made;
  }

  #draw(): void {
    const list = this.#list;
    const all = this.#listed.flat();
    const matches = all.filter(this.#filterTest());
    const present = matches.findIndex(this.#presentTest());
    const first = Math.max(present - MOST_LISTED / 2, 0);
    const rows = matches.slice(first, first + MOST_LISTED).map((it, at) => this.#row(it, first + at === present));
    const hadFocus = list.contains(document.activeElement);
    const chosen = rows[Math.max(present, 0) - first];
    list.replaceChildren(...rows);
    if (!chosen || rows.length < matches.length) {
      list.append(element("p", "quiet", `${rows.length} of ${counted(all.length, "episode")} listed`));
    }
    if (!chosen) return;
    chosen.tabIndex = 0;
    if (hadFocus) chosen.focus({ preventScroll: true });
    const below = chosen.offsetTop + chosen.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, below), chosen.offsetTop);
  }
}
