//! RLDS, as TensorFlow Datasets writes it: shards of records, each of which is a whole episode stored by column.
//!
//! Opening needs each episode's length and tasks, which a shard's [`index`] holds. Reading a step needs the record's
//! table of [`offsets`], which is made when the record is first used. Both are kept in the cache folder.
//!
//! What is read, and what that verifies:
//!
//! - The first opening reads each record's headers and its instructions, or else one short column. That verifies each
//!   record's length, each shard's count of records, and the count of steps against a column of floats.
//! - The first use of a record of up to 16 MiB reads all of it, and verifies its checksum.
//! - The first use of a field in a larger record reads the lengths of its values, or from a server all of a field of
//!   pictures. That verifies that it has a value for each step.
//! - Later uses read only the bytes of the steps that are needed, from a server at least 64 KiB at a time, and verify
//!   nothing.
//! - `check` reads all of the split, and verifies every checksum.

mod example;
mod features;
mod index;
mod info;
mod offsets;
mod pictures;
mod record;
mod shard;
mod source;
mod tasks;
mod values;
mod window;
mod wire;

use std::sync::Arc;

use self::features::Schema;
use self::info::Info;
use self::source::Rlds;
use super::{Choices, Opened};
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

const INFO: &str = "dataset_info.json";
const FEATURES: &str = "features.json";

/// Other tools write a `dataset_info.json` too.
pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    Ok(location.join(FEATURES).is_file(context)? && location.join(INFO).is_file(context)?)
}

/// The folder with the highest name of the form `N.N.N`, if any such one holds RLDS. An older version never stands in
/// for one that is incomplete.
pub(super) fn newest_version<'a>(folders: &'a [Location], context: &Context) -> Result<Option<&'a Location>> {
    let version = |folder: &Location| {
        let numbers = folder.file_name().to_str()?.split('.').map(|number| number.parse::<u64>().ok());
        numbers.collect::<Option<Vec<_>>>().filter(|numbers| numbers.len() == 3)
    };
    let versions = folders.iter().filter(|folder| version(folder).is_some());
    for folder in versions.clone() {
        if recognises(folder, context)? {
            return Ok(versions.max_by_key(|folder| version(folder)));
        }
    }
    Ok(None)
}

/// For a folder that is no dataset: what it lacks, if it holds shards.
pub(super) fn missing_metadata(folder: &Location, entries: &[Location]) -> Option<Error> {
    let names = || entries.iter().map(|entry| entry.file_name().to_string_lossy());
    names().find(|name| name.contains(".tfrecord"))?;
    let missing = [FEATURES, INFO].into_iter().find(|wanted| names().all(|name| name != *wanted))?;
    let cause = format!("this folder has shards of RLDS, but no {missing}");
    Some(Error::data(folder, cause, "download that file from where the shards came from"))
}

pub(super) fn open(root: &Location, choices: &Choices, context: &Context) -> Opened {
    let info = Info::read(root, context)?;
    let schema = Schema::read(root.join(FEATURES), context)?;
    let split = choices.split.as_deref().unwrap_or("train");
    Ok(Arc::new(Rlds::open(Arc::new(info), Arc::new(schema), split, context)?))
}
