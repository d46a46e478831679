/** Whether a recipe is TOML or JSON. This stands apart from the parsers, which the first samples do not wait for. */

export function isJson(text: string): boolean {
  return text.trimStart().startsWith("{");
}

export function savedName(text: string): string {
  return isJson(text) ? "preview.json" : "preview.toml";
}
