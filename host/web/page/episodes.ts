/** The list of episodes, and what `epifeed check` finds in them. */

import type { Site } from "../src/site.js";
import { byId, element, say } from "./dom.js";
import { placeOf } from "./scrubber.js";
import { fetchJson } from "./server.js";
import type { Store } from "./state.js";
import { counted, messageOf } from "./text.js";

/** Of episodes, and of findings. */
const MOST_LISTED = 200;

interface Finding {
  severity: "fault" | "note";
  episode: number | null;
  file: string | null;
  cause: string;
  remedy: string | null;
}

/** How many entries of the catalog share each episode's number. */
export function variantsOf({ catalog: { episodes } }: Site): number {
  return episodes.filter(({ number }) => number === episodes[0]?.number).length;
}

/** Returns a function that runs the check, which competes with sampling and so comes later. */
export function mountEpisodes(site: Site, store: Store): () => Promise<void> {
  const list = byId("episodes");
  const search = byId<HTMLInputElement>("search");
  const severities = new Map<number | null, string>();
  const variants = variantsOf(site);

  function row({ position, number, steps, name, task }: Site["episodes"][number]): HTMLElement {
    const severity = severities.get(number);
    const variant = variants > 1 ? `variant ${position % variants}` : null;
    const about = element("span", "about", [task, name?.split("/").at(-1), variant].filter(Boolean).join(" · "));
    const badge = severity ? element("span", `badge ${severity}`, severity) : null;
    const length = element("span", "quiet", counted(steps, "step"));
    const made = element("button", "", element("b", "", String(number)), about, badge, length);
    made.title = [task, name, variant].filter(Boolean).join(" · ");
    made.onclick = () => store.set({ episode: position, step: 0 });
    if (position === placeOf(site, store).position) made.ariaCurrent = "true";
    else made.tabIndex = -1;
    return made;
  }

  function draw(): void {
    const wanted = search.value.toLowerCase();
    const text = ({ number, name, task }: Site["episodes"][number]) => [number, name, task].join(" ").toLowerCase();
    const matches = site.episodes.filter((episode) => text(episode).includes(wanted));
    const { position } = placeOf(site, store);
    const current = matches.findIndex((episode) => episode.position === position);
    const first = Math.max(current - MOST_LISTED / 2, 0);
    const rows = matches.slice(first, first + MOST_LISTED).map(row);
    const hadFocus = list.contains(document.activeElement);
    const chosen = rows[Math.max(current, 0) - first];
    list.replaceChildren(...rows);
    if (!chosen || rows.length < matches.length) {
      list.append(element("p", "quiet", `${rows.length} of ${counted(site.episodes.length, "episode")} listed`));
    }
    if (!chosen) return;
    chosen.tabIndex = 0;
    if (hadFocus) chosen.focus({ preventScroll: true });
    const below = chosen.offsetTop + chosen.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, below), chosen.offsetTop);
  }

  list.onkeydown = (event) => {
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    const focused = document.activeElement;
    const neighbour = event.key === "ArrowUp" ? focused?.previousElementSibling : focused?.nextElementSibling;
    if (neighbour instanceof HTMLButtonElement) neighbour.click();
  };
  search.oninput = draw;
  store.watch(["episode"], draw);

  return async () => {
    try {
      const { findings } = await fetchJson<{ findings: Finding[] }>("check.json");
      for (const { episode, severity } of findings) {
        if (severities.get(episode) !== "fault") severities.set(episode, severity);
      }
      showFindings(findings);
      draw();
    } catch (error) {
      byId("findings").replaceChildren(element("p", "error", messageOf(error)));
    }
  };
}

function showFindings(findings: Finding[]): void {
  const entries = findings.slice(0, MOST_LISTED).map(({ severity, episode, file, cause, remedy }) => {
    const where = [episode === null ? null : `episode ${episode}`, file].filter(Boolean).join(", ");
    const badge = element("span", `badge ${severity}`, severity);
    return element("p", "", badge, where ? ` ${where}: ` : " ", cause, element("span", "quiet", remedy));
  });
  const faults = findings.filter(({ severity }) => severity === "fault").length;
  say("faults", faults ? counted(faults, "fault") : null);
  byId("faults").onclick = () => byId("findings").scrollIntoView();
  const rest = findings.length - entries.length;
  if (rest) entries.push(element("p", "quiet", `epifeed check lists ${rest} more.`));
  byId("findings").replaceChildren(...(entries.length ? entries : [element("p", "sound", "No faults found.")]));
}
