//! `dataset_info.json`: the splits, and the files of their shards.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::INFO;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

/// TensorFlow Datasets keeps this name for all splits together.
pub(super) const ALL_SPLITS: &str = "all";
const DEFAULT_TEMPLATE: &str = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}";
const FILE_FORMAT: &str = "tfrecord";
/// Those of a missing shard take memory too, on the word of this file alone.
const MAX_EPISODES: u64 = 1 << 21;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    name: String,
    file_format: Option<String>,
    #[serde(default)]
    splits: Vec<StoredSplit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredSplit {
    name: String,
    #[serde(default)]
    shard_lengths: Vec<Value>,
    filepath_template: Option<String>,
}

#[derive(Clone)]
pub(super) struct ListedShard {
    pub location: Location,
    pub episodes: usize,
}

pub(super) struct Info {
    root: Location,
    /// In the file's order.
    splits: Vec<(String, Vec<ListedShard>)>,
}

/// Protobuf's JSON may hold an integer as a string.
pub(super) fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

impl Info {
    pub fn read(root: &Location, context: &Context) -> Result<Self> {
        let file = root.join(INFO);
        let stored: Stored = file.read_json(context)?;
        if let Some(other) = stored.file_format.filter(|format| format != FILE_FORMAT) {
            let remedy = "build the dataset again with file_format=\"tfrecord\"";
            return Err(Error::data(&file, format!("the file format {other:?} is not read"), remedy));
        }
        let mut total = 0;
        let mut splits = Vec::new();
        for split in stored.splits {
            let unusable = |cause: String| {
                Error::data(&file, format!("the split {:?} {cause}", split.name), "mend or restore the file")
            };
            let mut shards = Vec::new();
            for (name, length) in split.file_names(&stored.name).map_err(unusable)?.iter().zip(&split.shard_lengths) {
                let episodes = integer(length).and_then(|length| u64::try_from(length).ok());
                let episodes = episodes.ok_or_else(|| unusable(format!("has {length} among its shardLengths")))?;
                total += episodes;
                if total > MAX_EPISODES {
                    let cause = format!("it lists over {MAX_EPISODES} episodes");
                    return Err(Error::data(&file, cause, "divide them among several datasets, and mix those"));
                }
                shards.push(ListedShard { location: root.join(name), episodes: episodes as usize });
            }
            splits.push((split.name, shards));
        }
        Ok(Self { root: root.clone(), splits })
    }

    pub fn split_names(&self) -> Vec<&str> {
        self.splits.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Those that hold episodes.
    ///
    /// The split `all` is all splits one after another, in the file's order. Records in a shard that is listed with no
    /// episodes stop the whole split from opening.
    pub fn shards(&self, split: &str, context: &Context) -> Result<Vec<ListedShard>> {
        let chosen = Vec::from_iter(self.splits.iter().filter(|(name, _)| name == split || split == ALL_SPLITS));
        if chosen.is_empty() {
            let cause = format!("there is no split {split:?} among {:?}", self.split_names());
            let remedy = "name one after the path, as in PATH#NAME; for a share of it, give the recipe a `split`";
            return Err(Error::usage(cause).in_file(&self.root).with_remedy(remedy));
        }
        let shards = chosen.into_iter().flat_map(|(_, shards)| shards);
        for empty in shards.clone().filter(|shard| shard.episodes == 0) {
            if empty.location.size(context)?.is_some_and(|bytes| bytes > 0) {
                return Err(Error::damaged(&empty.location, format!("the shard has records, and {INFO} lists none")));
            }
        }
        Ok(shards.filter(|shard| shard.episodes > 0).cloned().collect())
    }
}

impl StoredSplit {
    /// One for each shard. An error says what is wrong with the split.
    ///
    /// A `filepathTemplate` that is absolute or has `..` is refused.
    fn file_names(&self, dataset: &str) -> std::result::Result<Vec<String>, String> {
        let template = self.filepath_template.as_deref().unwrap_or(DEFAULT_TEMPLATE);
        let count = self.shard_lengths.len();
        let digits = count.to_string().len().max(5);
        let of_split = template
            .replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
            .replace("{NUM_SHARDS}", &format!("{count:0digits$}"))
            .replace("{FILEFORMAT}", FILE_FORMAT)
            .replace("{SPLIT}", &self.name)
            .replace("{DATASET}", dataset);
        if of_split.starts_with('/') || of_split.split('/').any(|part| part == "..") {
            return Err(format!("names files outside the dataset's folder, as {of_split:?}"));
        }
        let names = (0..count).map(|shard| of_split.replace("{SHARD_INDEX}", &format!("{shard:0digits$}")));
        let names = Vec::from_iter(names);
        if BTreeSet::from_iter(&names).len() < count {
            return Err(format!("gives all its shards one name, by the filepathTemplate {template:?}"));
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shard_numbers_grow_past_five_digits_with_their_count() {
        let second_name = |count| {
            let split =
                StoredSplit { name: "val".into(), shard_lengths: vec![Value::Null; count], filepath_template: None };
            split.file_names("arm").unwrap().swap_remove(1)
        };
        assert_eq!(second_name(2), "arm-val.tfrecord-00001-of-00002");
        assert_eq!(second_name(100_000), "arm-val.tfrecord-000001-of-100000");
    }
}
