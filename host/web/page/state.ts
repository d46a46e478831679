/** Everything that the page shows follows from this, and most of it lives in the URL. */

export const MAX_COUNT = 64;
const LARGEST = 2n ** 64n - 1n;

export const PANES = ["samples", "episode", "recipe"] as const;

export interface State {
  seed: bigint;
  epoch: bigint;
  start: bigint;
  /** As asked for. `shownCount` applies the limit. */
  count: number;
  /** Whether to show samples before augmentation too. */
  before: boolean;
  /** A position in the site. */
  dataset: number;
  /** A position in that dataset's catalog. Null: the first episode. */
  episode: number | null;
  step: number;
  /** The names of the plotted fields. Null: the usual ones. */
  plots: string[] | null;
  /** Null: the recipe that is served. */
  recipe: string | null;
  playing: boolean;
  /** The one that a narrow window shows. */
  pane: (typeof PANES)[number];
}

const DEFAULTS = { seed: 0n, epoch: 0n, start: 0n, count: 8, before: true, dataset: 0, episode: null, step: 0 };

export function whole(text: string | null): bigint | null {
  return text !== null && /^\d{1,20}$/.test(text) && BigInt(text) <= LARGEST ? BigInt(text) : null;
}

export function shownCount({ count }: State): number {
  return Math.min(count, MAX_COUNT);
}

function fromUrl(): State {
  const query = new URLSearchParams(location.search);
  const episode = whole(query.get("episode"));
  return {
    seed: whole(query.get("seed")) ?? DEFAULTS.seed,
    epoch: whole(query.get("epoch")) ?? DEFAULTS.epoch,
    start: whole(query.get("start")) ?? DEFAULTS.start,
    count: Number(whole(query.get("count")) || DEFAULTS.count),
    before: query.get("before") !== "false",
    dataset: Number(whole(query.get("dataset")) ?? DEFAULTS.dataset),
    episode: episode === null ? null : Number(episode),
    step: Number(whole(query.get("step")) ?? DEFAULTS.step),
    plots: query.has("plot") ? query.getAll("plot").filter(Boolean) : null,
    recipe: new URLSearchParams(location.hash.slice(1)).get("recipe"),
    playing: false,
    pane: episode === null ? "samples" : "episode",
  };
}

/**
 * The query holds `seed`, `epoch`, `start`, `count`, `before`, `dataset`, `episode`, `step`, and a `plot` for each
 * picked field. An edited recipe goes in the fragment, because servers refuse long queries.
 */
function toUrl(state: State): URL {
  const query = new URLSearchParams();
  for (const key of Object.keys(DEFAULTS) as (keyof typeof DEFAULTS)[]) {
    if (state[key] !== DEFAULTS[key]) query.set(key, String(state[key]));
  }
  if (state.plots) for (const name of state.plots.length ? state.plots : [""]) query.append("plot", name);
  const url = new URL(location.href);
  url.search = query.toString();
  url.hash = state.recipe === null ? "" : new URLSearchParams({ recipe: state.recipe }).toString();
  return url;
}

export class Store {
  state = fromUrl();
  #watchers: { keys: (keyof State)[]; react: () => void }[] = [];
  #saving: ReturnType<typeof setTimeout> | undefined;

  constructor() {
    addEventListener("popstate", () => this.set(fromUrl()));
  }

  /** Reacts now, and whenever one of these changes. */
  watch(keys: (keyof State)[], react: () => void): void {
    this.#watchers.push({ keys, react });
    react();
  }

  set(change: Partial<State>): void {
    const old = this.state;
    const state = { ...old, ...change };
    this.state = state;
    this.#save();
    for (const { keys, react } of this.#watchers) if (keys.some((key) => old[key] !== state[key])) react();
  }

  /** Goes to a step that the user chose, which playback would move on from. */
  goTo(place: Partial<Pick<State, "dataset" | "episode" | "pane">> & { step: number }): void {
    this.set({ ...place, playing: false });
  }

  /** Browsers limit how often the URL may change, and playback would exceed that. */
  #save(): void {
    this.#saving ??= setTimeout(() => {
      this.#saving = undefined;
      history.replaceState(history.state, "", toUrl(this.state));
    }, 350);
  }
}
