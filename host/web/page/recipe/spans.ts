/** Where each key of a recipe stands in its text, as the parsers of TOML and JSON say. */

import { visit } from "jsonc-parser";
import { type AST, getStaticTOMLValue, ParseError, parseTOML } from "toml-eslint-parser";
import { isJson } from "./syntax.js";

export type Path = (string | number)[];

export interface Span {
  path: Path;
  from: number;
  to: number;
  /** Present if the span is that of a string, with its quotes, and not that of a key. */
  string?: string;
}

/** In the order of the text. There are none in TOML that does not parse. */
export function spansOf(text: string): Span[] {
  if (isJson(text)) return jsonSpans(text);
  try {
    return parseTOML(text, { tomlVersion: "1.1" }).body[0].body.flatMap((node) => tomlSpans(node, []));
  } catch (error) {
    if (error instanceof ParseError) return [];
    throw error;
  }
}

function jsonSpans(text: string): Span[] {
  const spans: Span[] = [];
  visit(text, {
    onObjectProperty(key, from, length, _line, _column, path) {
      spans.push({ path: [...path(), key], from, to: from + length });
    },
    onObjectBegin(from, length, _line, _column, path) {
      spans.push({ path: path(), from, to: from + length });
    },
    onLiteralValue(string, from, length, _line, _column, path) {
      if (typeof string === "string") spans.push({ path: path(), from, to: from + length, string });
    },
  });
  return spans;
}

function tomlSpans(node: AST.TOMLTable | AST.TOMLKeyValue | AST.TOMLContentNode, path: Path): Span[] {
  const [from, to] = node.range;
  // A dotted key also defines the tables on its way.
  const along = (keys: Path) => keys.map((_, last) => ({ path: [...path, ...keys.slice(0, last + 1)], from, to }));
  switch (node.type) {
    case "TOMLTable":
      return [...along(node.resolvedKey), ...node.body.flatMap((pair) => tomlSpans(pair, node.resolvedKey))];
    case "TOMLKeyValue": {
      const keys = getStaticTOMLValue(node.key);
      return [...along(keys), ...tomlSpans(node.value, [...path, ...keys])];
    }
    case "TOMLInlineTable":
      return [{ path, from, to }, ...node.body.flatMap((pair) => tomlSpans(pair, path))];
    case "TOMLArray":
      return node.elements.flatMap((item, position) => tomlSpans(item, [...path, position]));
    default:
      return node.kind === "string" ? [{ path, from, to, string: node.value }] : [];
  }
}
