//! Task text, looked up by `task_index` and never by position.

use std::collections::BTreeMap;
use std::ops::Range;

use super::content::Content;
use super::episodes::Declared;
use super::info::Info;
use super::json::{Whole, read_json_lines};
use super::parquet::Table;
use super::tables::Tables;
use crate::formats::first_file;
use crate::runtime::{Context, Severity};
use crate::source::Episodes;
use crate::storage::Location;
use crate::{Error, Result};

const FILES: [&str; 2] = ["meta/tasks.parquet", "meta/tasks.jsonl"];
const TASK_INDEX: &str = "task_index";

pub(super) enum Tasks {
    /// The file, and for each `task_index` its label. One with two texts has none.
    ByRow(Location, BTreeMap<i64, u32>),
    /// For tables without a `task_index`: each episode is its own label.
    ByEpisode,
}

impl Tasks {
    /// Returns the text of each label too.
    ///
    /// Without a `task_index` column or a list of tasks, each episode's task comes from its listing, if every episode
    /// has exactly one. Otherwise samples have no `task`, and a warning says so.
    pub fn read(
        info: &Info,
        declared: &[Declared],
        tables: &Tables,
        context: &Context,
    ) -> Result<Option<(Self, Vec<String>)>> {
        let file = first_file(&info.root, &FILES, context)?;
        let Some(file) = file.filter(|_| tables.dtype(TASK_INDEX).is_some()) else {
            let texts: Option<Vec<String>> = declared.iter().map(|episode| episode.task.clone()).collect();
            if texts.is_none() {
                let oddity = Error::data(
                    info.root.join("meta"),
                    "the list of tasks or the task_index column is missing",
                    "samples have no `task`",
                );
                context.warn(Severity::Fault, "tasks", oddity);
            }
            return Ok(texts.map(|texts| (Self::ByEpisode, texts)));
        };

        let (indices, texts): (Vec<i64>, Vec<String>) = texts_in(&file, context)?.into_iter().unzip();
        Ok(Some((Self::ByRow(file, indices.into_iter().zip(0..).collect()), texts)))
    }

    /// Each row's label, as a `u32`.
    pub fn labels(&self, tables: &Tables, episodes: &Episodes, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let Self::ByRow(file, labels) = self else {
            return Ok(rows.flat_map(|row| (episodes.of_row(row) as u32).to_le_bytes()).collect());
        };
        let indices = tables.read_whole_numbers(TASK_INDEX, rows.clone(), context)?.expect("opening found the column");
        let label = |(row, index): (u64, i64)| {
            labels.get(&index).map(|label| label.to_le_bytes()).ok_or_else(|| {
                let error = Error::data(
                    file,
                    format!("task_index {index} has no text here, or more than one"),
                    "list each task once",
                );
                episodes.blame(episodes.of_row(row))(error)
            })
        };
        Ok(rows.zip(indices).map(label).collect::<Result<Vec<_>>>()?.into_flattened())
    }
}

/// Each `task_index` that the dataset gives one text, with that text.
pub(super) fn listed(info: &Info, context: &Context) -> Result<Vec<(i64, String)>> {
    match first_file(&info.root, &FILES, context)? {
        Some(file) => texts_in(&file, context),
        None => Ok(Vec::new()),
    }
}

/// In ascending order, and without an index that has two texts.
fn texts_in(file: &Location, context: &Context) -> Result<Vec<(i64, String)>> {
    #[derive(serde::Deserialize)]
    struct Line {
        task_index: Whole<i64>,
        task: String,
    }
    let mut entries: Vec<(i64, String)> = if file.has_extension(&["jsonl"]) {
        read_json_lines::<Line>(file, context)?.into_iter().map(|line| (line.task_index.0, line.task)).collect()
    } else {
        from_parquet(&Table::open(file, context)?, context)?
    };
    entries.sort();
    entries.dedup();
    let certain = entries
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(|texts| if let [only] = texts { Some(only.clone()) } else { None });
    Ok(certain.collect())
}

/// The text is a pandas index, which has had several names.
fn from_parquet(table: &Table, context: &Context) -> Result<Vec<(i64, String)>> {
    let texts: Vec<&str> = table
        .columns()
        .filter(|(_, content)| matches!(content, Content::Text | Content::Bytes))
        .map(|(name, _)| name)
        .collect();
    let only = if let [only] = texts[..] { only } else { "" };
    let column = ["task", "__index_level_0__", only]
        .into_iter()
        .find(|name| texts.contains(name))
        .and_then(|name| table.find(name, None));
    let column =
        column.ok_or_else(|| Error::data(table.location(), "no column holds the task text", "name it `task`"))?;
    let texts = table.whole(column).map(|cells| table.binary(&cells, context)).collect::<Result<Vec<_>>>()?.concat();
    let numbered = table.find(TASK_INDEX, None).is_some();
    let entries =
        (0..).zip(table.optional_whole_numbers(TASK_INDEX, context)?).zip(texts).filter_map(|((row, index), text)| {
            Some((if numbered { index? } else { row }, String::from_utf8(text?.into()).ok()?))
        });
    Ok(entries.collect())
}
