//! What opening must know of a shard: where each record lies, its steps and its tasks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::INFO;
use super::example::{List, find_lists, read_values};
use super::features::Schema;
use super::offsets::build_table;
use super::record::{self, CHECKSUM_BYTES};
use super::window::Window;
use crate::error::UnlessOutage;
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// Of its contents.
    start: u64,
    length: u32,
    pub steps: u32,
    /// That of its first step, as a position in a list of texts.
    pub task: u32,
    /// Every step has that task, and it is sound text. Otherwise each step's is read.
    pub has_one_task: bool,
}

impl Record {
    pub fn contents(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.length)
    }
}

pub(super) struct Index {
    /// One for each episode that the dataset lists. Those after a break in the framing share its error.
    pub records: Vec<std::result::Result<Record, Arc<Error>>>,
    /// Each task that a step has, once.
    pub texts: Vec<String>,
}

/// The tasks found so far, with their positions.
type Texts = HashMap<String, u32>;

impl Index {
    pub fn failed(error: Error, episodes: usize) -> Self {
        Self { records: vec![Err(Arc::new(error)); episodes], texts: Vec::new() }
    }

    /// Fails only on an outage.
    ///
    /// Damage is kept as the error of each episode that it spoils. A shard with more records than are listed spoils all
    /// of its episodes, as a missing one does. A cut, or a damaged length, spoils those from there on. A record that is
    /// not well-formed, or lacks the column that counts its steps, spoils only itself.
    pub fn build(window: &mut Window, schema: &Schema, episodes: usize) -> Result<Self> {
        let mut records = Vec::new();
        let mut texts = Texts::new();
        let mut position = 0;
        while records.len() < episodes {
            let found = if position == window.file.length() {
                Err(window.damaged(format!(
                    "the shard ends after {} of the {episodes} records that {INFO} lists",
                    records.len()
                )))
            } else {
                record::contents_at(window, position)
            };
            match found.unless_outage()? {
                Ok(contents) => {
                    position = contents.end + CHECKSUM_BYTES;
                    records.push(survey(window, schema, contents, &mut texts).unless_outage()?.map_err(Arc::new));
                }
                Err(error) => {
                    records.resize(episodes, Err(Arc::new(error)));
                    position = window.file.length();
                }
            }
        }
        // Nothing says which of its records are the listed ones.
        if position < window.file.length() {
            let cause = format!("the shard goes on after the {episodes} records that {INFO} lists");
            return Ok(Self::failed(window.damaged(cause), episodes));
        }
        records.shrink_to_fit();
        let mut texts = Vec::from_iter(texts);
        texts.sort_unstable_by_key(|(_, position)| *position);
        Ok(Self { records, texts: texts.into_iter().map(|(text, _)| text).collect() })
    }

    /// Nothing, if the shard is damaged.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let records: Vec<&Record> = self.records.iter().map(|record| record.as_ref().ok()).collect::<Option<_>>()?;
        postcard::to_allocvec(&(records, &self.texts)).ok()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (records, texts): (Vec<Record>, Vec<String>) = postcard::from_bytes(bytes).ok()?;
        Some(Self { records: records.into_iter().map(Ok).collect(), texts })
    }
}

/// Reads only the column that counts the steps, and the length of one more. What it finds is verified when the record
/// is first used.
fn survey(window: &mut Window, schema: &Schema, contents: Range<u64>, texts: &mut Texts) -> Result<Record> {
    let counter = &schema.columns[schema.counter];
    let witness = schema.witness.map(|position| &schema.columns[position]);
    let keys = Vec::from_iter([counter].into_iter().chain(witness).map(|column| &*column.key));
    let mut lists = find_lists(window, contents.clone(), &keys)?.into_iter();
    let Some(list) = lists.next().flatten() else {
        record::verify(window, contents)?;
        let cause = format!("the record has no {:?}, which features.json declares", counter.key);
        return Err(Error::data(window.file.location(), cause, "check that the shard belongs to this dataset"));
    };
    let length = (contents.end - contents.start) as u32;
    let mut record = Record { start: contents.start, length, steps: 0, task: 0, has_one_task: true };
    match Some(list).filter(|list| list.is_of(counter.list_kind())) {
        Some(list) if schema.task.is_some() => {
            let mut last = None;
            read_values(window, list.bytes, |text| {
                if last.as_deref() != Some(text) {
                    let next = texts.len() as u32;
                    let task = *texts.entry(String::from_utf8_lossy(text).into()).or_insert(next);
                    if last.is_none() {
                        record.task = task;
                    }
                    record.has_one_task &= last.is_none() && str::from_utf8(text).is_ok();
                    last = Some(text.to_vec());
                }
                record.steps += 1;
                Ok(())
            })?;
        }
        Some(list) => record.steps = (list.walk(window, |_| ())?.values / counter.values_a_row()) as u32,
        None => {}
    }
    // A filter on lengths may keep a record from ever being used, so a count that damage has changed must show now.
    if let Some((witness, list)) = witness.zip(lists.next()) {
        let values = list.unwrap_or(List::EMPTY).walk(window, |_| ())?.values;
        if values != u64::from(record.steps) * witness.values_a_row() {
            record::verify(window, contents.clone())?;
        }
    }
    // An empty episode is never used, so this is the one chance to tell it from a damaged one.
    if record.steps == 0 {
        let table = build_table(window, contents, 0, &schema.columns)?;
        for (column, offsets) in schema.columns.iter().zip(table).filter(|(column, _)| !column.field.per_episode) {
            offsets.require_fit(column, 0, window.file.location())?;
        }
    }
    Ok(record)
}
