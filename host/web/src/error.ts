/** A refusal. The message is for people and may change; match on `kind`. */
export class EpifeedError extends Error {
  override readonly name = "EpifeedError";
  /** "recipe": it is malformed or does not fit the catalog. "data": the catalog, a frame or a row is at fault. */
  readonly kind: "recipe" | "data";

  constructor(kind: "recipe" | "data", message: string) {
    super(message);
    this.kind = kind;
  }
}

/** The entry at a position that came from outside. */
export function entry<T>(list: readonly T[], position: number, what: string): T {
  const found = list[position];
  if (found === undefined) throw new EpifeedError("data", `there is no ${what} ${position} among ${list.length}`);
  return found;
}
