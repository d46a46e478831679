/** Numbers and errors as people read them. */

export function brief(value: number): string {
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 6)));
}

export function counted(count: number | bigint, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${Number(count) === 1 ? "" : "s"}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
