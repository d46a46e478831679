/** How the editor looks and behaves. */

import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { toml } from "@codemirror/legacy-modes/mode/toml";
import { type Extension, RangeSet, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, GutterMarker, gutterLineClass, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

/** Takes the offset at which the faulty line starts, or null. */
export const setFaultyLine = StateEffect.define<number | null>();

const LINE_MARK = Decoration.line({ class: "faulty" });
const NUMBER_MARK = new (class extends GutterMarker {
  override elementClass = "faulty";
})();

const faultyLine = StateField.define<number | null>({
  create: () => null,
  update(start, { changes, effects, newDoc }) {
    const set = effects.findLast((effect) => effect.is(setFaultyLine));
    if (set) return set.value;
    return start === null ? null : newDoc.lineAt(changes.mapPos(start, 1)).from;
  },
  provide: (field) => [
    EditorView.decorations.from(field, (start) => Decoration.set(start === null ? [] : LINE_MARK.range(start))),
    gutterLineClass.from(field, (start) => RangeSet.of(start === null ? [] : NUMBER_MARK.range(start))),
  ],
});

const colours = HighlightStyle.define([
  { tag: tags.comment, color: "var(--quiet)" },
  { tag: tags.atom, color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.number, color: "var(--note)" },
]);

const theme = EditorView.theme({
  "&": { maxHeight: "52vh" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "inherit" },
  ".cm-content": { minHeight: "140px", padding: "8px 0", caretColor: "var(--ink)" },
  ".cm-gutters": { border: "0", background: "none", color: "var(--quiet)" },
  ".cm-line.faulty": { background: "color-mix(in srgb, var(--bad) 14%, transparent)" },
  ".cm-gutterElement.faulty": { background: "var(--bad)", color: "var(--panel)" },
});

export const extensions: Extension = [
  history(),
  keymap.of([...defaultKeymap, ...historyKeymap]),
  lineNumbers(),
  bracketMatching(),
  EditorView.lineWrapping,
  EditorView.contentAttributes.of({ "aria-label": "Recipe" }),
  // JSON's strings and numbers are TOML's too.
  StreamLanguage.define(toml),
  syntaxHighlighting(colours),
  faultyLine,
  theme,
];
