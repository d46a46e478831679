//! A loader's saved state, and telling whether it is from this run.
//!
//! # The format, version 1
//!
//! A state is a JSON object, or a dict in Python, with these keys:
//!
//! - `version` is 1. A state of another version is refused.
//! - `epoch` is the epoch that the run is in, and `position` counts the places of its order that all ranks together
//!   have handed out.
//! - `seed` and `shuffle` are the loader's, and `samples` is the length of an epoch.
//! - `digests` maps names to the first 8 hexadecimal digits of a SHA-256. `episodes` stands for the chosen episodes'
//!   numbers and lengths, and `shapes` for a sample's names and shapes. Each key that the recipe sets has its own
//!   entry, such as `fields.action.offsets`.
//!
//! In a mixture, each name in `digests` begins with `datasets[N].`, a field has one entry for all of its keys, and
//! `weight` has one too. `epoch_samples`, where it is set, holds that number as text and is no digest.
//!
//! A state loads only if `seed`, `shuffle`, `samples` and `digests` are the loader's own. It holds no path, statistics,
//! credentials or commit of the Hub.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Schedule;
use crate::bind::{Binding, BoundDataset};
use crate::storage::sha256;
use crate::{Error, Result};

const VERSION: u32 = 1;
/// In a message.
const MAX_NAMED_KEYS: usize = 8;

/// How far a run has come. It is the same on every rank, and loads into any world or batch size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    version: u32,
    pub(crate) epoch: u64,
    /// Positions of the epoch's global order that have been handed out.
    pub(crate) position: u64,
    seed: u64,
    shuffle: bool,
    samples: u64,
    /// A digest of the episodes, and of each key of the recipe that is set.
    digests: BTreeMap<String, String>,
}

fn digest(bytes: &[u8]) -> String {
    sha256(bytes)[..8].into()
}

/// Paths and statistics are left out, as data may be moved and a later release may compute them better.
/// The keys that choose episodes count by their result.
fn digests(BoundDataset { catalog, recipe, sampler, .. }: &BoundDataset, key_by_key: bool) -> Vec<(String, String)> {
    let episodes = sampler.episodes().iter().map(|&episode| catalog.episodes[episode as usize]);
    let words = episodes.flat_map(|episode| [episode.number as u64, episode.steps]).flat_map(u64::to_le_bytes);
    let top = recipe.settings();
    let elsewhere =
        ["version", "episodes", "exclude", "filter", "split", "mix", "limit", "stats", "fields", "epoch_samples"];
    let keys = top.as_object().into_iter().flatten().filter(|(key, _)| !elsewhere.contains(&key.as_str()));
    let mut settings: Vec<(String, Value)> = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
    // Datasets of episodes with one fixed length differ in little else.
    let shapes = sampler.outputs().into_iter().map(|output| json!([&*output.name, output.shape]));
    settings.push(("shapes".into(), json!(Vec::from_iter(shapes))));
    for (name, mut field) in recipe.fields_of(catalog) {
        field.stats = None;
        field.embed.iter_mut().for_each(|rule| rule.empty.clear());
        match field.settings() {
            Value::Object(keys) if key_by_key && !keys.is_empty() => {
                settings.extend(keys.into_iter().map(|(key, value)| (format!("fields.{name}.{key}"), value)));
            }
            whole => settings.push((format!("fields.{name}"), whole)),
        }
    }
    let settings = settings.into_iter().map(|(key, value)| (key, digest(value.to_string().as_bytes())));
    settings.chain([("episodes".into(), digest(&words.collect::<Vec<_>>()))]).collect()
}

impl State {
    /// At the start of epoch 0.
    pub(crate) fn new(binding: &Binding, schedule: &Schedule) -> Self {
        let mut all = BTreeMap::new();
        match &binding.recipe.datasets {
            None => all.extend(digests(&binding.datasets[0], true)),
            Some(listed) => {
                for (dataset, (bound, listed)) in binding.datasets.iter().zip(listed).enumerate() {
                    let weight = listed.weight.map(|weight| ("weight".into(), digest(&weight.to_le_bytes())));
                    let own = digests(bound, false).into_iter().chain(weight);
                    all.extend(own.map(|(key, digest)| (format!("datasets[{dataset}].{key}"), digest)));
                }
            }
        }
        all.extend(binding.recipe.epoch_samples.map(|samples| ("epoch_samples".into(), json!(samples).to_string())));
        let seed = schedule.seed;
        let shuffle = schedule.shuffle;
        let samples = binding.mixture.samples();
        Self { version: VERSION, epoch: 0, position: 0, seed, shuffle, samples, digests: all }
    }

    pub(crate) fn require_same_run(&self, ours: &Self) -> Result<()> {
        if self.version != VERSION {
            return Err(
                Error::usage(format!("the state is of version {}", self.version)).with_remedy("upgrade epifeed")
            );
        }
        let keys: BTreeSet<&String> = self.digests.keys().chain(ours.digests.keys()).collect();
        let mut changed: Vec<&str> = keys
            .into_iter()
            .filter(|key| self.digests.get(*key) != ours.digests.get(*key))
            .map(String::as_str)
            .collect();
        if changed.len() > MAX_NAMED_KEYS {
            changed.splice(MAX_NAMED_KEYS.., ["and more"]);
        }
        let differences = [
            (self.seed != ours.seed, format!("its seed is {}, not {}", self.seed, ours.seed)),
            (self.shuffle != ours.shuffle, format!("its shuffle is {}, not {}", self.shuffle, ours.shuffle)),
            (self.samples != ours.samples, format!("it has {} samples, not {}", self.samples, ours.samples)),
            (!changed.is_empty(), format!("its dataset or recipe differs in {}", changed.join(", "))),
            (self.position > self.samples, format!("its position {} lies past the epoch's end", self.position)),
        ];
        let differences: Vec<String> =
            differences.into_iter().filter_map(|(differs, text)| differs.then_some(text)).collect();
        if differences.is_empty() {
            return Ok(());
        }
        let error = Error::usage(format!("the state is from another run: {}", differences.join(", and ")));
        Err(error.with_remedy("open the loader as it was then, or start an epoch afresh with set_epoch"))
    }
}
