//! LeRobot datasets of v2.0, v2.1 and v3.0. Where files and metadata disagree, the files win if
//! that leaves no doubt, and otherwise the episode is refused.
//!
//! These oddities give no warning:
//!
//! - Episode numbers or `index` have gaps, or episodes or tasks are listed out of order. The stored numbers count.
//! - `data_path` or `video_path` has another template. It is followed within the dataset's folder.
//! - A v3.0 list of episodes names no files, or has a wrong `dataset_from_index` or `dataset_to_index`. The rows are
//!   found by `episode_index`, and each camera's only video is taken.
//! - The tables lack `frame_index`, `index`, `episode_index` or `timestamp`. Rows are counted instead.
//!
//! Most faults within a file show only when a batch first needs it.

mod camera;
mod claims;
mod content;
mod depth;
mod episodes;
mod features;
mod info;
mod json;
mod levels;
mod metadata;
mod modality;
mod parquet;
mod partial;
mod provenance;
mod records;
mod stored_stats;
mod tables;
mod tasks;
mod timeline;
mod v1;

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};

use self::episodes::Declared;
use self::features::Storage;
use self::info::Info;
pub use self::metadata::{describe, describe_stats};
pub(super) use self::partial::refuse_partial_download;
use self::stored_stats::StoredStats;
use self::tables::Tables;
use super::cameras::{self, Cameras, Timeline};
use super::first_file;
use crate::codecs::image::Image;
use crate::codecs::video::VideoReader;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Severity};
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source};
use crate::storage::{Extent, Location, MAX_TEXT_BYTES, Slot};
use crate::{Error, Result};

/// Pictures of a table that are read together. Each read inflates the page that holds them.
const ITEM_BLOCK_ROWS: u64 = 64;

struct LeRobot {
    info: Info,
    /// What the metadata says of each episode of the catalog.
    declared: Vec<Declared>,
    tables: Tables,
    catalog: Catalog,
    /// One for each field.
    storage: Vec<Storage>,
    episodes: Episodes,
    cameras: Cameras,
    stats: StoredStats,
}

pub(super) fn recognises(location: &Location, context: &Context) -> Result<bool> {
    // Without its info file, a partial download would pass for a folder of videos.
    let marks = [info::FILE, "meta/episodes.jsonl", "meta/tasks.jsonl", "meta/tasks.parquet"];
    Ok(first_file(location, &marks, context)?.is_some()
        || location.join("data/chunk-000").is_folder(context)?
        || v1::has_info(location, context)?)
}

pub(super) fn open(root: &Location, reader: &Arc<VideoReader>, context: &Context) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(LeRobot::open(root, reader, context)?))
}

impl LeRobot {
    fn open(root: &Location, reader: &Arc<VideoReader>, context: &Context) -> Result<Self> {
        let info = Info::read(root, context)?;
        let context = &root.for_reads(context);
        let declared = episodes::read(&info, context)?;
        let tables = Tables::survey(&info, &declared, context)?;
        let lengths = declared.iter().zip(tables.lengths());
        let mut catalog = Catalog {
            episodes: lengths.map(|(episode, steps)| Episode { number: episode.number, steps }).collect(),
            fps: Some(info.fps),
            groups: modality::groups(root, context)?,
            ..Catalog::default()
        };
        info.compare_totals(&catalog, context);
        let storage = features::describe(&info, &declared, &tables, &mut catalog, context)?;
        let episodes = Episodes::new(&catalog.episodes);
        let cameras = Cameras::new(reader);
        Ok(Self { info, declared, tables, catalog, storage, episodes, cameras, stats: StoredStats::default() })
    }

    /// An episode's values of a column of single whole numbers, if the tables have it.
    fn whole_numbers(&self, column: &str, episode: usize, context: &Context) -> Result<Option<Vec<i64>>> {
        self.tables.read_whole_numbers(column, self.episodes.rows(episode), context)
    }

    /// The time of each row of an episode, if the tables have it.
    fn times(&self, episode: usize, context: &Context) -> Result<Option<Vec<f64>>> {
        let Some(dtype) = self.tables.dtype("timestamp") else { return Ok(None) };
        let field = Field::new("timestamp", dtype, &[], FieldKind::Array);
        let mut times = Vec::new();
        dtype.decode(&self.tables.read_numbers(&field, self.episodes.rows(episode), context)?, &mut times);
        Ok(Some(times))
    }

    /// From the `index` of an episode's first row to past that of its last, if the tables have it.
    fn stored_bounds(&self, episode: usize, context: &Context) -> Result<Option<Range<i64>>> {
        let indices = self.whole_numbers("index", episode, context)?.unwrap_or_default();
        Ok(indices.first().zip(indices.last()).map(|(&first, &last)| first..last.saturating_add(1)))
    }

    /// Fails if `index` says that the rows are another episode's, since either one's video may then be theirs.
    fn require_own_rows(&self, episode: usize, context: &Context) -> Result<()> {
        let Some(bounds) = &self.declared[episode].rows else { return Ok(()) };
        let Some(stored) = self.stored_bounds(episode, context)? else { return Ok(()) };
        let claims_them = |other: &Declared| other.rows.as_ref() == Some(&stored);
        let Some(other) = (stored != *bounds).then(|| self.declared.iter().position(claims_them)).flatten() else {
            return Ok(());
        };
        // Some writers count `index` afresh in each episode or file, and the other episode then has these too.
        if self.stored_bounds(other, context).unless_outage()?.is_ok_and(|theirs| theirs.as_ref() == Some(&stored)) {
            return Ok(());
        }
        let other = &self.declared[other];
        let cause =
            format!("its rows have the indices {stored:?}, which the metadata gives to episode {}", other.number);
        Err(Error::data(
            self.tables.location(episode)?,
            cause,
            "mend `episode_index` or `index`, or leave both episodes out",
        ))
    }

    /// A picture is normally inside the table. Some writers leave only its path there.
    fn image_file(&self, column: &str, row: u64, context: &Context) -> Result<Vec<u8>> {
        let named = self.tables.read_binary(column, Some("path"), row..row + 1, context)?.pop().flatten();
        let table = self.tables.location(self.episodes.of_row(row))?;
        let name = named.ok_or_else(|| Error::damaged(table, format!("{column:?} lacks a picture")))?;
        self.info.inside(&String::from_utf8_lossy(&name))?.read(MAX_TEXT_BYTES, context)
    }

    /// A picture is turned as its EXIF tag says. One of 16 bits that is not declared as depth is reduced to 8, with a
    /// warning.
    fn read_table_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let name = &self.catalog.fields[field].name;
        let span = rows[0]..rows[rows.len() - 1] + 1;
        let cells = match &self.storage[field] {
            Storage::Records => self.tables.read_records(name, span.clone(), context),
            Storage::Images(_) => self.tables.read_binary(name, Some("bytes"), span.clone(), context),
            _ => self.tables.read_binary(name, None, span.clone(), context),
        };
        let cells = cells.map_err(self.episodes.blame_rows(&span))?;
        for &row in rows {
            context.check()?;
            let cell = &cells[(row - span.start) as usize];
            let episode = self.episodes.of_row(row);
            let table = self.tables.location(episode)?;
            let mut pass_on = || {
                let Storage::Images(depth) = &self.storage[field] else {
                    return deliver(row, Item::Text(cell.as_deref().unwrap_or_default()));
                };
                let file = cell.clone().map_or_else(|| self.image_file(name, row, context).map(Into::into), Ok)?;
                let image = Image::decode(&file)
                    .inspect(|image| {
                        if depth.is_none() && image.dtype == Dtype::Uint16 {
                            let cause = format!("{name:?} has 16-bit pictures, which are read as 8-bit colour");
                            let oddity = Error::data(
                                table,
                                cause,
                                "if they are depth, set is_depth_map in the feature's `info`",
                            );
                            context.warn(Severity::Note, &format!("16 bits {name}"), oddity);
                        }
                    })
                    .and_then(|image| if let Some(unit) = depth { unit.apply(&image) } else { image.into_rgb() });
                let step = row - self.episodes.rows(episode).start;
                let image = image.map_err(|cause| {
                    Error::damaged(table, format!("the picture of {name:?} at step {step} cannot be decoded: {cause}"))
                })?;
                deliver(row, Item::Frame(&image.turned_frame(Image::stated_orientation(&file))))
            };
            pass_on().map_err(|error| self.episodes.blame(episode)(error.in_file(table)))?;
        }
        Ok(())
    }
}

impl Source for LeRobot {
    fn format(&self) -> &'static str {
        self.info.version.format_name()
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        match self.storage[field] {
            Storage::Video(_) => self.video(field, episode),
            _ => self.tables.location(episode).cloned(),
        }
    }

    fn layout(&self, field: usize) -> FieldLayout {
        FieldLayout { has_stills: matches!(self.storage[field], Storage::Images(_)), ..FieldLayout::ENCODED }
    }

    fn extents(&self, field: usize, block: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        match &self.storage[field] {
            Storage::Video(_) => cameras::extents(self, field, block, context),
            _ => self.tables.extents(&self.catalog.fields[field].name, block, context),
        }
    }

    fn block(&self, field: usize, row: u64, context: &Context) -> Result<Range<u64>> {
        Ok(match self.storage[field] {
            Storage::Video(_) => cameras::block(self, field, row, context)?,
            Storage::Images(_) => {
                let group = self.tables.group(row);
                let start = row - (row - group.start) % ITEM_BLOCK_ROWS;
                start..group.end.min(start + ITEM_BLOCK_ROWS)
            }
            _ => self.tables.group(row),
        })
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let read = match &self.storage[field] {
            Storage::Tasks(tasks) => tasks.labels(&self.tables, &self.episodes, rows.clone(), context),
            _ => self.tables.read_numbers(&self.catalog.fields[field], rows.clone(), context),
        };
        read.map_err(self.episodes.blame_rows(&rows))
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let Storage::Video(camera) = &self.storage[field] else {
            return self.read_table_items(field, rows, deliver, context);
        };
        let Some(codes) = &camera.depth else { return cameras::read(self, field, rows, deliver, context) };
        let mut in_millimetres = |row, item: Item| match item {
            Item::Frame(frame) => {
                deliver(row, Item::Frame(&codes.apply(frame)?.turned_frame(frame.format.orientation)))
            }
            text => deliver(row, text),
        };
        cameras::read(self, field, rows, &mut in_millimetres, context)
    }

    fn provenance(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        self.slots(field, rows, context)
    }

    fn stored_stats(&self, field: usize, context: &Context) -> Result<Option<(Stats, Location)>> {
        self.stats.of(&self.info, &self.catalog.fields[field].name, self.storage[field].is_depth(), context)
    }

    fn metadata_location(&self) -> Option<Location> {
        Some(self.info.root.join("meta"))
    }

    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        let table = self.tables.location(episode)?;
        let declared = &self.declared[episode];
        let fault = |cause: String, remedy| Error::data(table, cause, remedy).in_episode(declared.number);
        self.require_own_rows(episode, context)?;
        let numbers = self.whole_numbers(Field::EPISODE_INDEX, episode, context)?.unwrap_or_default();
        if let Some(other) = numbers.iter().find(|&&number| number != declared.number) {
            let cause = format!("its table has rows whose episode_index is {other}");
            context.record(
                Severity::Fault,
                fault(cause, "epifeed goes by the file's name, so check that it is the right table"),
            );
        }
        if let Some(steps) = self.whole_numbers(Field::FRAME_INDEX, episode, context)?
            && let Some(row) = (1..steps.len()).find(|&row| steps[row - 1].checked_add(1) != Some(steps[row]))
        {
            let cause = format!("frame_index goes from {} to {} at row {row}", steps[row - 1], steps[row]);
            return Err(fault(cause, "rows are missing or out of order, so leave the episode out"));
        }
        if let Some((bounds, stored)) = declared.rows.clone().zip(self.stored_bounds(episode, context)?)
            && stored != bounds
        {
            let cause =
                format!("its rows have the indices {stored:?}, but the metadata gives its bounds as {bounds:?}");
            context.record(
                Severity::Fault,
                fault(cause, "mend dataset_from_index and dataset_to_index; epifeed goes by episode_index"),
            );
        }
        // With a camera, the clock is compared with its video instead.
        if !self.storage.iter().any(|storage| matches!(storage, Storage::Video(_)))
            && let Some(times) = self.times(episode, context)?
            && let Some(row) =
                (0..times.len()).find(|&row| ((times[row] - times[0]) * self.info.fps - row as f64).abs() > 0.5)
        {
            let cause = format!(
                "row {row} has the timestamp {:.4} s, which does not fit {} rows a second",
                times[row], self.info.fps
            );
            context.record(Severity::Fault, fault(cause, "windows count rows, so check that the rate is right"));
        }
        Ok(())
    }
}
