/** What takes a pass over a whole dataset, and so comes after the first samples: its tasks, and `epifeed check`. */

import { SiteLost } from "../../src/site/files.js";
import { byId, element, say } from "../dom.js";
import { findingEntry } from "../findings.js";
import type { Server } from "../server.js";
import type { Finding } from "../site.js";
import { counted, messageOf } from "../text.js";
import type { EpisodeList } from "./list.js";

const MOST_LISTED = 200;

export function mountCheck(server: Server, list: EpisodeList): void {
  let isRunning = false;
  const run = async () => {
    if (isRunning) return;
    isRunning = true;
    try {
      await loadTasks(server, list);
      showFindings(await loadFindings(server, list));
    } catch (error) {
      if (error instanceof SiteLost) void server.noteLoss();
      else byId("findings").replaceChildren(element("p", "error", messageOf(error)));
    } finally {
      isRunning = false;
    }
  };
  void run();
  server.onReturn(run);
}

async function loadTasks(server: Server, list: EpisodeList): Promise<void> {
  for (const [position, { folder, catalog }] of server.site.datasets.entries()) {
    const kind = catalog.fields.find(({ name }) => name === "task")?.kind;
    if (typeof kind !== "object") continue;
    const labels = await server.fetchJson<number[][]>(`${folder}tasks.json`);
    const textsOf = (own: number[]) => own.flatMap((label) => kind.labels[label] ?? []);
    list.setTasks(position, labels.map(textsOf));
  }
}

async function loadFindings(server: Server, list: EpisodeList): Promise<Finding[]> {
  const { datasets, isMixture } = server.site;
  const all = [];
  for (const [position, { folder, dataset }] of datasets.entries()) {
    const { findings } = await server.fetchJson<{ findings: Finding[] }>(`${folder}check.json`);
    list.mark(position, findings);
    all.push(findings.map((finding) => ({ ...finding, subject: isMixture ? dataset : null })));
  }
  return all.flat();
}

function showFindings(findings: Finding[]): void {
  const entries = findings.slice(0, MOST_LISTED).map(findingEntry);
  const faults = findings.filter(({ severity }) => severity === "fault").length;
  say("faults", faults ? counted(faults, "fault") : null);
  byId("faults").onclick = () => {
    byId("episode-tab").click();
    byId("findings").scrollIntoView({ block: "nearest" });
  };
  const rest = findings.length - entries.length;
  if (rest) entries.push(element("p", "quiet", `epifeed check lists ${rest} more.`));
  byId("findings").replaceChildren(...(entries.length ? entries : [element("p", "sound", "No faults found.")]));
}
