//! What the metadata says of each episode.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::info::{Info, Slot, Version};
use super::json::{Whole, read_json_lines, whole_number};
use super::parquet::Table;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::Location;
use crate::{Error, Result};

/// Of chunks, and of files in each, on a web server.
const MAX_PROBED: u32 = 1000;
const V2_FILE: &str = "meta/episodes.jsonl";
const V3_FOLDER: &str = "meta/episodes";

pub(super) struct Declared {
    pub number: i64,
    /// The file that lists it.
    pub listing: Arc<Location>,
    pub length: Option<u64>,
    /// Absent if a chunk or file number is null, or not listed.
    pub table: Option<Slot>,
    /// In v3, its range of the `index` column.
    pub rows: Option<Range<i64>>,
    /// One for each of [`Info::video_keys`]; absent if a number is null.
    pub videos: Vec<Option<Stretch>>,
    /// The task, if it names exactly one.
    pub task: Option<String>,
}

/// An episode's part of a video file.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub slot: Slot,
    /// From and to. Absent if the episode has a file of its own, as in v2, or if the listing has no times.
    pub seconds: Option<[f64; 2]>,
    /// The listing has no column that names the file, so `slot` holds only if there is no other.
    pub is_assumed: bool,
}

/// Sorted by number.
pub(super) fn read(info: &Info, context: &Context) -> Result<Vec<Declared>> {
    let mut episodes: Vec<Declared> = if info.version == Version::V30 {
        let listings = listings(&info.root.join(V3_FOLDER), context)?;
        context
            .map("", &listings, |listing, context| from_parquet(info, listing, context))?
            .into_iter()
            .flatten()
            .collect()
    } else {
        from_json_lines(info, context)?
    };
    episodes.sort_by_key(|episode| episode.number);
    if let Some([_, twin]) = episodes.array_windows().find(|[a, b]| a.number == b.number) {
        return Err(
            Error::data(&*twin.listing, "it is listed twice", "remove one of the entries").in_episode(twin.number)
        );
    }
    Ok(episodes)
}

/// All that the listing says of each episode but for its statistics, by its number.
pub(super) fn listed_rows(info: &Info, context: &Context) -> Result<BTreeMap<i64, Value>> {
    let rows: Vec<Value> = if info.version == Version::V30 {
        let read = |listing: &Location, context: &Context| {
            Table::open(listing, context)?.objects(|column| !column.starts_with("stats/"), context)
        };
        let listings = listings(&info.root.join(V3_FOLDER), context)?;
        context.map("", &listings, read)?.into_iter().flatten().collect()
    } else {
        read_json_lines(&info.root.join(V2_FILE), context)?
    };
    Ok(rows.into_iter().filter_map(|row| Some((whole_number::<i64>(&row["episode_index"])?, row))).collect())
}

fn listings(folder: &Location, context: &Context) -> Result<Vec<Location>> {
    if folder.can_list() {
        return folder.require(context).and_then(|()| folder.find(&["parquet"], context));
    }
    // LeRobot numbers them without gaps.
    let listing = |chunk: u32, file: u32| folder.join(&format!("chunk-{chunk:03}/file-{file:03}.parquet"));
    listing(0, 0).require(context)?;
    let mut found = Vec::new();
    for chunk in 0..MAX_PROBED {
        let mut files = 0;
        while files < MAX_PROBED && listing(chunk, files).is_file(context)? {
            found.push(listing(chunk, files));
            files += 1;
        }
        if files == 0 {
            break;
        }
    }
    Ok(found)
}

fn only_task(tasks: &Value) -> Option<String> {
    let task = if let Some([only]) = tasks.as_array().map(Vec::as_slice) { only } else { tasks };
    task.as_str().map(Into::into)
}

fn from_json_lines(info: &Info, context: &Context) -> Result<Vec<Declared>> {
    #[derive(serde::Deserialize)]
    struct Line {
        episode_index: Whole<i64>,
        length: Option<Whole<u64>>,
        #[serde(default)]
        tasks: Value,
    }
    let listing = Arc::new(info.root.join(V2_FILE));
    let episodes = read_json_lines::<Line>(&listing, context)?.into_iter().map(|line| {
        let slot = Slot { episode: line.episode_index.0, file: None };
        Declared {
            number: slot.episode,
            listing: listing.clone(),
            length: line.length.map(|length| length.0),
            table: Some(slot),
            rows: None,
            videos: info.video_keys().map(|_| Some(Stretch { slot, seconds: None, is_assumed: false })).collect(),
            task: only_task(&line.tasks),
        }
    });
    Ok(episodes.collect())
}

fn from_parquet(info: &Info, listing: &Location, context: &Context) -> Result<Vec<Declared>> {
    let table = Table::open(listing, context)?;
    let listing = Arc::new(listing.clone());
    let column = |name: &str| table.optional_whole_numbers(name, context);
    let numbers = column("episode_index")?.into_iter().enumerate().map(|(row, number)| {
        number.ok_or_else(|| Error::damaged(&*listing, format!("row {row} has no episode_index")))
    });
    let numbers = numbers.collect::<Result<Vec<i64>>>()?;
    let lengths = column("length")?;
    let tables = pairs(column("data/chunk_index")?, column("data/file_index")?);
    let bounds = pairs(column("dataset_from_index")?, column("dataset_to_index")?);
    let videos = info.video_keys().map(|key| stretches(info, &table, key, &numbers, context));
    let videos = videos.collect::<Result<Vec<_>>>()?;
    // Only tables without a `task_index` need these, so a column that cannot be read does no harm.
    let tasks = table.find("tasks", None).into_iter().flat_map(|column| table.whole(column));
    let tasks = tasks
        .map(|cells| table.records(&cells, context))
        .collect::<Result<Vec<_>>>()
        .unless_outage()?
        .unwrap_or_default()
        .concat();

    let episodes = numbers.iter().enumerate().map(|(row, &number)| Declared {
        number,
        listing: listing.clone(),
        length: lengths[row].map(|length| length.max(0) as u64),
        table: tables[row].map(|file| Slot { episode: number, file: Some(file) }),
        rows: bounds[row].map(|[from, to]| from..to),
        videos: videos.iter().map(|camera| camera[row]).collect(),
        task: tasks.get(row).and_then(|tasks| only_task(&serde_json::from_slice(tasks.as_ref()?).ok()?)),
    });
    Ok(episodes.collect())
}

/// One camera's entry in each row of a listing, whose episodes have these `numbers`.
fn stretches(
    info: &Info,
    table: &Table,
    key: &str,
    numbers: &[i64],
    context: &Context,
) -> Result<Vec<Option<Stretch>>> {
    let [chunk, file, from, to] =
        ["chunk_index", "file_index", "from_timestamp", "to_timestamp"].map(|name| format!("videos/{key}/{name}"));
    let has = |column: &str| table.find(column, None).is_some();
    let is_assumed = !has(&chunk) && !has(&file);
    let is_timed = has(&from) || has(&to);
    let files = pairs(table.optional_whole_numbers(&chunk, context)?, table.optional_whole_numbers(&file, context)?);
    let times = pairs(table.optional_floats(&from, context)?, table.optional_floats(&to, context)?);
    let stretch = |(row, &episode): (usize, &i64)| {
        if is_assumed && info.has_a_video_an_episode() {
            return Some(Stretch { slot: Slot { episode, file: None }, seconds: None, is_assumed });
        }
        let slot = if is_assumed { Slot::first(episode) } else { Slot { episode, file: Some(files[row]?) } };
        let seconds = if is_timed { Some(times[row]?) } else { None };
        Some(Stretch { slot, seconds, is_assumed })
    };
    Ok(numbers.iter().enumerate().map(stretch).collect())
}

/// A row has a pair only if it has both values.
fn pairs<T>(firsts: Vec<Option<T>>, seconds: Vec<Option<T>>) -> Vec<Option<[T; 2]>> {
    firsts.into_iter().zip(seconds).map(|(first, second)| Some([first?, second?])).collect()
}
