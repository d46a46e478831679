//! RLDS, as TensorFlow Datasets writes it: shards of records, each of which is a whole episode stored by column.
//!
//! Opening needs each episode's length and tasks, which a shard's [`index`] holds. Reading a step needs the record's
//! table of [`offsets`], which is made when the record is first used. Both are kept in the cache folder.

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
use crate::Result;
use crate::runtime::Context;
use crate::storage::Location;

const INFO: &str = "dataset_info.json";
const FEATURES: &str = "features.json";

/// Other tools write a `dataset_info.json` too.
pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    Ok(location.join(FEATURES).is_file(context)? && location.join(INFO).is_file(context)?)
}

/// Of the datasets in one folder, the one of RLDS with the highest name of the form `N.N.N`.
pub(super) fn newest_version<'a>(datasets: &'a [Location], context: &Context) -> Result<Option<&'a Location>> {
    let version = |folder: &Location| {
        let numbers = folder.file_name().to_str()?.split('.').map(|number| number.parse::<u64>().ok());
        numbers.collect::<Option<Vec<_>>>().filter(|numbers| numbers.len() == 3)
    };
    match datasets.iter().filter(|folder| version(folder).is_some()).max_by_key(|folder| version(folder)) {
        Some(newest) if recognises(newest, context)? => Ok(Some(newest)),
        _ => Ok(None),
    }
}

pub(super) fn open(root: &Location, choices: &Choices, context: &Context) -> Opened {
    let info = Info::read(root, context)?;
    let schema = Schema::read(root.join(FEATURES), context)?;
    let split = choices.split.as_deref().unwrap_or("train");
    Ok(Arc::new(Rlds::open(Arc::new(info), Arc::new(schema), split, context)?))
}
