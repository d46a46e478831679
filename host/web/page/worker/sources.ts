/** The site's datasets as sources. They share what has been fetched, whatever the recipe. */

import { entry } from "../../src/error.js";
import type { Catalog, Source } from "../../src/index.js";
import { type Files, keptFiles } from "../../src/site/files.js";
import { datasetSource } from "../../src/site/source.js";
import type { Site } from "../site.js";

export class Sources {
  readonly site: Site;
  readonly #files: Files;

  constructor(site: Site) {
    this.site = site;
    this.#files = keptFiles(location.href, site.description);
  }

  /** A recipe can change a catalog, as when it takes a field for a picture, but it moves no field or episode. */
  of(position: number, catalog?: Catalog): Source {
    const dataset = entry(this.site.datasets, position, "dataset");
    return datasetSource(this.#files, { ...dataset, catalog: catalog ?? dataset.catalog });
  }
}
