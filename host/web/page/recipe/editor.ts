/** The recipe's text, with its error shown at the line that it is about. */

import { isolateHistory, undo, undoDepth } from "@codemirror/commands";
import { EditorView } from "@codemirror/view";
import { byId, say } from "../dom.js";
import type { Site } from "../site.js";
import type { Store } from "../state.js";
import { blamedLine } from "./blame.js";
import { extensions, setFaultyLine } from "./extensions.js";
import { download } from "./saving.js";

const PAUSE_MS = 200;

export class Editor {
  readonly #view: EditorView;
  readonly #store: Store;
  /** With the line endings that the editor gives every text. */
  readonly #served: string;
  #typing: ReturnType<typeof setTimeout> | undefined;

  constructor({ description }: Site, store: Store) {
    this.#store = store;
    this.#view = new EditorView({
      doc: store.state.recipe ?? description.recipe_text,
      // In a shadow root the editor styles itself without a <style> element, which the content policy forbids.
      parent: byId("recipe").attachShadow({ mode: "open", delegatesFocus: true }),
      extensions: [extensions, EditorView.updateListener.of(({ docChanged }) => docChanged && this.#noteEdit())],
    });
    this.#served = this.#view.state.toText(description.recipe_text).toString();
    byId("undo").onclick = () => undo(this.#view);
    byId("reset").onclick = () => this.#replace(this.#served);
    byId("save").onclick = () => download(this.#text, description.recipe_folder);
    store.watch(["recipe"], () => this.#replace(store.state.recipe ?? this.#served));
    this.#dropOutdatedEdit();
    this.#enableButtons();
  }

  focus(): void {
    this.#view.focus();
  }

  /** `message` is about the state's recipe, which the text may be ahead of. Its own outcome then follows. */
  showError(message: string | null): void {
    const { doc } = this.#view.state;
    const isCurrent = this.#text === (this.#store.state.recipe ?? this.#served);
    const number = message !== null && isCurrent ? blamedLine(message, this.#text) : null;
    const line = number === null ? null : doc.line(Math.min(Math.max(number, 1), doc.lines));
    const isPlaced = line === null || message?.includes(`line ${number}`);
    say("recipe-error", isPlaced ? message : `line ${line.number}: ${message}`);
    this.#view.contentDOM.ariaInvalid = String(message !== null);
    this.#view.dispatch({ effects: setFaultyLine.of(line?.from ?? null) });
  }

  get #text(): string {
    return this.#view.state.doc.toString();
  }

  /** After a reload, an edit of an earlier recipe would hide the one that is served now. Undo brings it back. */
  #dropOutdatedEdit(): void {
    const earlier: string | null = history.state;
    history.replaceState(this.#served, "");
    if (earlier !== null && earlier !== this.#served) this.#store.set({ recipe: null });
  }

  /** As one step of the history, so that it can be undone. */
  #replace(insert: string): void {
    if (insert === this.#text) return;
    const changes = { from: 0, to: this.#view.state.doc.length, insert };
    this.#view.dispatch({ changes, annotations: isolateHistory.of("full") });
  }

  #noteEdit(): void {
    this.#enableButtons();
    clearTimeout(this.#typing);
    const publish = () => this.#store.set({ recipe: this.#text === this.#served ? null : this.#text });
    this.#typing = setTimeout(publish, PAUSE_MS);
  }

  #enableButtons(): void {
    byId<HTMLButtonElement>("undo").disabled = undoDepth(this.#view.state) === 0;
    byId<HTMLButtonElement>("reset").disabled = this.#text === this.#served;
  }
}
