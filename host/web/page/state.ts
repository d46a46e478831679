/** Everything that the page shows follows from this, and it lives in the URL. */

export const MAX_COUNT = 64;
const LARGEST = 2n ** 64n - 1n;

export interface State {
  seed: bigint;
  epoch: bigint;
  start: bigint;
  count: number;
  /** Whether to show samples before augmentation too. */
  before: boolean;
  /** A position in the catalog. Null: the first episode. */
  episode: number | null;
  step: number;
  /** Null: the recipe that is served. */
  recipe: string | null;
}

const DEFAULTS: State = {
  seed: 0n,
  epoch: 0n,
  start: 0n,
  count: 8,
  before: true,
  episode: null,
  step: 0,
  recipe: null,
};

export function whole(text: string | null): bigint | null {
  return text !== null && /^\d{1,20}$/.test(text) && BigInt(text) <= LARGEST ? BigInt(text) : null;
}

function fromUrl(): State {
  const query = new URLSearchParams(location.search);
  const episode = whole(query.get("episode"));
  return {
    seed: whole(query.get("seed")) ?? DEFAULTS.seed,
    epoch: whole(query.get("epoch")) ?? DEFAULTS.epoch,
    start: whole(query.get("start")) ?? DEFAULTS.start,
    count: Math.min(Number(whole(query.get("count")) || DEFAULTS.count), MAX_COUNT),
    before: query.get("before") !== "false",
    episode: episode === null ? null : Number(episode),
    step: Number(whole(query.get("step")) ?? DEFAULTS.step),
    recipe: new URLSearchParams(location.hash.slice(1)).get("recipe"),
  };
}

/** The recipe goes in the fragment, because servers refuse long queries. */
function toUrl({ recipe, ...rest }: State): URL {
  const changed = Object.entries(rest).filter(([key, value]) => value !== DEFAULTS[key as keyof State]);
  const url = new URL(location.href);
  url.search = new URLSearchParams(changed.map(([key, value]) => [key, String(value)])).toString();
  url.hash = recipe === null ? "" : new URLSearchParams({ recipe }).toString();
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

  /** Browsers limit how often the URL may change, and playback would exceed that. */
  #save(): void {
    this.#saving ??= setTimeout(() => {
      this.#saving = undefined;
      history.replaceState(null, "", toUrl(this.state));
    }, 350);
  }
}
