//! The keys that mix datasets and order their samples. See `docs/guides/mixtures.md`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Recipe;
use crate::error::{Error, Result, require};
use crate::lists::Names;

const MAX_DATASETS: usize = 4096;

/// One dataset of a mixture. Parsing has moved the shared keys into its recipe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// Where the dataset is. Only the host reads it.
    pub path: String,
    /// Its share of the samples, relative to the others and above 0. If no member has one, each counts by its number of
    /// samples.
    pub weight: Option<f64>,
    /// Fields that other members have and this one lacks.
    #[serde(default)]
    pub absent: Vec<String>,
    #[serde(flatten)]
    pub recipe: Recipe,
}

impl Member {
    /// How messages name it, at this position of `datasets`.
    #[doc(hidden)]
    pub fn label(&self, position: usize) -> String {
        format!("datasets[{position}] ({})", self.path)
    }
}

/// Keeps neighbouring samples near each other in the order, so that a small cache serves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table such as { size = 64, blocks = 256 }")]
#[non_exhaustive]
pub struct BlockShuffle {
    /// The number of neighbouring samples in a block. Make it several keyframe intervals, and longer than the pictures'
    /// window. The default is 64.
    pub size: u32,
    /// The number of blocks that are being drawn from at a time. Make it as many as the memory cache holds, and a
    /// multiple of the world size times the batch size. The default is 256.
    pub blocks: u32,
}

impl Default for BlockShuffle {
    fn default() -> Self {
        Self { size: 64, blocks: 256 }
    }
}

/// `shared` is the recipe without its `datasets`.
pub(super) fn parse(mut shared: Map<String, Value>, entries: Value) -> Result<Recipe> {
    let own = ["version", "epoch_samples"].into_iter().filter_map(|key| shared.remove_entry(key));
    let mut recipe = Recipe::from_value(own.collect())?;
    // A slip in a shared key should not be blamed on the first dataset.
    Recipe::from_value(shared.clone().into())?;
    require!(
        shared.get("fps").is_none_or(Value::is_null),
        "fps: at the top it would override every dataset's own rate; set it in each dataset that states none"
    );
    let Value::Array(entries) = entries else {
        return Err(Error::Recipe("datasets: give a list of tables; in TOML, begin each with [[datasets]]".into()));
    };
    require!((1..=MAX_DATASETS).contains(&entries.len()), "datasets: give from 1 to {MAX_DATASETS}");
    let members = entries.into_iter().enumerate();
    let members = members.map(|(at, entry)| member(&shared, entry).map_err(|e| e.under(&format!("datasets[{at}]"))));
    let members: Vec<Member> = members.collect::<Result<_>>()?;
    let is_weighted = members[0].weight.is_some();
    require!(
        members.iter().all(|member| member.weight.is_some() == is_weighted),
        "datasets: give each a `weight`, or none"
    );
    recipe.datasets = Some(members);
    Ok(recipe)
}

fn member(shared: &Map<String, Value>, entry: Value) -> Result<Member> {
    const KEYS: [&str; 3] = ["path", "weight", "absent"];
    let Value::Object(mut own) = entry else {
        return Err(Error::Recipe("give a table such as { path = \"pusht.zarr\", weight = 2 }".into()));
    };
    own.retain(|_, value| !value.is_null());
    for key in ["datasets", "epoch_samples"] {
        require!(!own.contains_key(key), "{key}: this belongs at the top of the recipe");
    }
    for (key, known) in own.keys().flat_map(|key| KEYS.map(|known| (key, known))) {
        require!(strsim::damerau_levenshtein(key, known) != 1, "unknown key {key:?}; did you mean {known:?}?");
    }
    let [path, weight, absent] = KEYS.map(|key| own.remove(key).unwrap_or_default());
    let path = path.as_str().ok_or_else(|| Error::Recipe("path: give the dataset's path as text".into()))?.into();
    require!(weight.is_null() || weight.as_f64() > Some(0.0), "weight: give a number above 0");
    let absent = Option::<Names>::deserialize(absent).map_err(|e| Error::Recipe(format!("absent: {e}")))?;
    let absent = absent.map(|names| names.0).unwrap_or_default();

    let mut keys = shared.clone();
    switch_off(&mut own, &mut keys);
    if let Some(Value::Object(fields)) = keys.get_mut("fields") {
        fields.retain(|name, _| !absent.contains(name));
        if let Some(Value::Object(own_fields)) = own.get_mut("fields") {
            std::mem::take(fields).into_iter().for_each(|(name, field)| inherit(own_fields, name, field));
        }
    }
    keys.extend(own);
    Ok(Member { path, weight: weight.as_f64(), absent, recipe: Recipe::from_value(keys.into())? })
}

/// Takes the shared keys that a dataset sets to `false` out of both tables.
fn switch_off(own: &mut Map<String, Value>, shared: &mut Map<String, Value>) {
    const TAKE_FALSE: [&str; 2] = ["constant", "choose"];
    own.retain(|key, value| *value != false || TAKE_FALSE.contains(&&**key) || shared.remove(key).is_none());
}

/// Gives a field those of the shared keys that it does not set itself.
fn inherit(fields: &mut Map<String, Value>, name: String, shared: Value) {
    // Each way to choose steps, and the shared keys that it leaves no use for.
    const REPLACES: [(&str, &[&str]); 3] = [
        ("offsets", &["seconds", "between", "at"]),
        ("seconds", &["offsets", "at"]),
        ("at", &["offsets", "seconds", "between", "length"]),
    ];
    let own = fields.entry(name).or_insert(Map::new().into());
    let (Value::Object(own), Value::Object(mut shared)) = (own, shared) else { return };
    for (_, replaced) in REPLACES.iter().filter(|(key, _)| own.get(*key).is_some_and(|value| *value != false)) {
        shared.retain(|key, _| !replaced.contains(&&**key) || own.contains_key(key));
    }
    switch_off(own, &mut shared);
    for (key, value) in shared {
        own.entry(key).or_insert(value);
    }
}

impl Recipe {
    /// The recipe of each dataset: this one alone, unless it has `datasets`.
    #[doc(hidden)]
    pub fn members(&self) -> Vec<&Self> {
        self.datasets.as_ref().map_or(vec![self], |members| members.iter().map(|member| &member.recipe).collect())
    }
}
