//! `site.json`, which describes one dataset or the several of a mixture.

use serde_json::{Value, json};

use super::columns::{task_field, tasks_of};
use crate::Result;
use crate::bind::Binding;
use crate::runtime::Context;
use crate::source::Source;

/// Of `site.json` and the files beside it.
const VERSION: u32 = 1;

/// A dataset's `format`, and these of its `episodes`.
pub(super) fn describe(source: &(dyn Source + 'static), episodes: &[u32], context: &Context) -> Result<Value> {
    let catalog = source.catalog();
    let texts = task_field(source).map_or(&[][..], |(_, texts)| texts);
    let mut labels = Vec::from_iter(episodes.iter().map(|&episode| source.listed_task(episode as usize)));
    if labels.iter().all(Option::is_none) {
        labels = tasks_of(source, episodes, context)?.iter().map(|tasks| tasks.first().copied()).collect();
    }
    let listed = episodes.iter().zip(labels).map(|(&position, label)| {
        let episode = catalog.episodes[position as usize];
        let name = catalog.names.get(position as usize);
        let task = label.and_then(|label| texts.get(label as usize));
        json!({"position": position, "number": episode.number, "steps": episode.steps, "name": name, "task": task})
    });
    Ok(json!({"format": source.format(), "episodes": listed.collect::<Value>()}))
}

/// The `catalog` and the `recipe` that the component opens.
pub(super) fn resolved(binding: &Binding) -> Value {
    let catalogs = Vec::from_iter(binding.datasets.iter().map(|dataset| &dataset.catalog));
    let catalog = if binding.recipe.datasets.is_some() { json!(catalogs) } else { json!(catalogs[0]) };
    json!({"catalog": catalog, "recipe": binding.recipe})
}

/// A lone dataset's description is part of the site's own, and a mixture's are listed as `datasets`.
pub(super) fn assemble(resolved: Value, mut descriptions: Vec<Value>, own: Value) -> Value {
    let described = match resolved["recipe"]["datasets"].as_array() {
        Some(members) => {
            let named =
                |(description, member): (Value, &Value)| merge([description, json!({"dataset": member["path"]})]);
            json!({"datasets": Value::from_iter(descriptions.into_iter().zip(members).map(named))})
        }
        None => descriptions.remove(0),
    };
    merge([json!({"version": VERSION}), described, resolved, own])
}

/// The keys of all these tables. A later one's win.
pub(super) fn merge<const COUNT: usize>(tables: [Value; COUNT]) -> Value {
    let keys = |table| if let Value::Object(keys) = table { Some(keys) } else { None };
    tables.into_iter().filter_map(keys).flatten().collect()
}
