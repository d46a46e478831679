//! What the metadata says of each episode.

use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::info::{Info, Slot, Version};
use super::parquet::Table;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::storage::{Location, parse_json};
use crate::{Error, Result};

/// Of chunks, and of files in each, on a web server.
const MAX_PROBED: u32 = 1000;

pub(super) struct Declared {
    pub number: i64,
    /// The file that lists it.
    pub listing: Arc<Location>,
    pub length: Option<u64>,
    /// Absent if a chunk or file number is null.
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
    /// From and to. Absent in v2, where an episode has the whole file.
    pub seconds: Option<[f64; 2]>,
}

/// Sorted by number.
pub(super) fn read(info: &Info, context: &Context) -> Result<Vec<Declared>> {
    let mut episodes: Vec<Declared> = if info.version == Version::V30 {
        let listings = listings(&info.root.join("meta/episodes"), context)?;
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

pub(super) fn read_json_lines<T: DeserializeOwned>(file: &Location, context: &Context) -> Result<Vec<T>> {
    let text = file.read_text(context)?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| {
        parse_json(file, line)
            .map_err(|error| Error::data(file, format!("line {number}: {}", error.cause()), "mend or restore the file"))
    };
    lines.map(parse).collect()
}

fn only_task(tasks: &serde_json::Value) -> Option<String> {
    let task = if let Some([only]) = tasks.as_array().map(Vec::as_slice) { only } else { tasks };
    task.as_str().map(Into::into)
}

fn from_json_lines(info: &Info, context: &Context) -> Result<Vec<Declared>> {
    #[derive(serde::Deserialize)]
    struct Line {
        episode_index: i64,
        length: Option<u64>,
        #[serde(default)]
        tasks: serde_json::Value,
    }
    let listing = Arc::new(info.root.join("meta/episodes.jsonl"));
    let episodes = read_json_lines::<Line>(&listing, context)?.into_iter().map(|line| {
        let slot = Slot { episode: line.episode_index, file: None };

        Declared {
            number: line.episode_index,
            listing: listing.clone(),
            length: line.length,
            table: Some(slot),
            rows: None,
            videos: info.video_keys().map(|_| Some(Stretch { slot, seconds: None })).collect(),
            task: only_task(&line.tasks),
        }
    });
    Ok(episodes.collect())
}

fn from_parquet(info: &Info, listing: &Location, context: &Context) -> Result<Vec<Declared>> {
    let table = Table::open(listing, context)?;
    let listing = Arc::new(listing.clone());
    let column = |name: &str| table.optional_numbers(name, context);
    let pair = |names: [String; 2]| -> Result<Vec<Option<[f64; 2]>>> {
        Ok(column(&names[0])?.into_iter().zip(column(&names[1])?).map(|(a, b)| Some([a?, b?])).collect())
    };
    let file_of = |prefix: &str| pair([format!("{prefix}/chunk_index"), format!("{prefix}/file_index")]);
    let lengths = column("length")?;
    let tables = file_of("data")?;
    let bounds = pair(["dataset_from_index".into(), "dataset_to_index".into()])?;
    let videos = info.video_keys().map(|key| {
        let times = pair([format!("videos/{key}/from_timestamp"), format!("videos/{key}/to_timestamp")])?;
        Ok((file_of(&format!("videos/{key}"))?, times))
    });
    let videos = videos.collect::<Result<Vec<_>>>()?;
    // Only tables without a `task_index` need these, so a column that cannot be read does no harm.
    let tasks = table.find("tasks", None).into_iter().flat_map(|column| table.whole(column));
    let tasks = tasks
        .map(|cells| table.records(&cells, context))
        .collect::<Result<Vec<_>>>()
        .unless_outage()?
        .unwrap_or_default()
        .concat();

    let episodes = column("episode_index")?.into_iter().enumerate().map(|(row, number)| {
        let number = number.ok_or_else(|| Error::damaged(&*listing, format!("row {row} has no episode_index")))? as i64;
        let slot = |file: [f64; 2]| Slot { episode: number, file: Some(file.map(|number| number as i64)) };
        let stretch = |(files, times): &(Vec<_>, Vec<_>)| {
            Some(Stretch {
                slot: slot(Option::as_ref(&files[row]).copied()?),
                seconds: Some(Option::as_ref(&times[row]).copied()?),
            })
        };
        Ok(Declared {
            number,
            listing: listing.clone(),
            length: lengths[row].map(|length| length as u64),
            table: tables[row].map(slot),
            rows: bounds[row].map(|[from, to]| from as i64..to as i64),
            videos: videos.iter().map(stretch).collect(),
            task: tasks.get(row).and_then(|tasks| only_task(&serde_json::from_slice(tasks.as_ref()?).ok()?)),
        })
    });
    episodes.collect()
}
