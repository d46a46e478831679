/** JSON that keeps two things which the built-in functions lose and a recipe can hold: 64-bit integers and -0. */

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const LONG_INTEGER = /^-?[1-9]\d{15,19}$/;

/** A prefix for numbers that travel as strings. It is random so that no string of the document begins with it. */
const MARK = `number-${Math.random().toString(36).slice(2)}:`;
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");

/** `JSON.parse`, with a bigint for each integer that a number cannot hold exactly. */
export function parseJson(text: string): unknown {
  // Parsed as it is first, so that a syntax error quotes the caller's text.
  const plain: unknown = JSON.parse(text);
  const isLong = (token: string) => LONG_INTEGER.test(token) && !Number.isSafeInteger(Number(token));
  const marked = text.replace(TOKENS, (token) => (isLong(token) ? `"${MARK}${token}"` : token));
  if (marked === text) return plain;
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/** `JSON.stringify`, which also writes bigints and the sign of a zero. */
export function toJson(document: object, indent?: number): string {
  const mark = (_: string, value: unknown) => {
    if (typeof value === "bigint") return `${MARK}${value}`;
    return Object.is(value, -0) ? `${MARK}-0.0` : value;
  };
  return JSON.stringify(document, mark, indent).replace(MARKED, "$1");
}
