//! LeRobot datasets of v2.0, v2.1 and v3.0. Where files and metadata disagree, the files win if
//! that leaves no doubt, and otherwise the episode is refused.

mod claims;
mod depth;
mod episodes;
mod features;
mod info;
mod parquet;
mod stored_stats;
mod tables;
mod tasks;
mod timeline;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Episode, Field};

use self::episodes::Declared;
use self::features::Storage;
use self::info::Info;
use self::stored_stats::StoredStats;
use self::tables::Tables;
use crate::image::Image;
use crate::parallel::Crew;
use crate::source::{Deliver, Episodes, Item, Source};
use crate::storage::{self, Extent};
use crate::video::{self, Timeline, Videos};
use crate::watch::{Severity, Watch};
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
    videos: Videos,
    stats: StoredStats,
}

pub(super) fn recognises(path: &Path) -> bool {
    // Without its info file, a partial download would pass for a folder of videos.
    let marks = [info::FILE, "meta/episodes.jsonl", "meta/tasks.jsonl", "meta/tasks.parquet"];
    marks.iter().any(|mark| storage::is_file(&path.join(mark))) || storage::is_folder(&path.join("data/chunk-000"))
}

pub(super) fn open(root: &Path, crew: &Crew) -> Result<Arc<dyn Source>> {
    let info = Info::read(root)?;
    let crew = &crew.for_requests(root);
    let declared = episodes::read(&info, crew)?;
    let tables = Tables::survey(&info, &declared, crew)?;
    let lengths = declared.iter().zip(tables.lengths());
    let mut catalog = Catalog {
        episodes: lengths.map(|(episode, steps)| Episode { number: episode.number, steps }).collect(),
        fps: Some(info.fps),
        ..Catalog::default()
    };
    info.compare_totals(&catalog, &crew.watch);
    let storage = features::describe(&info, &declared, &tables, &mut catalog, &crew.watch)?;
    let episodes = Episodes::new(&catalog.episodes);
    let videos = Videos::new(episodes.clone());
    Ok(Arc::new(LeRobot { info, declared, tables, catalog, storage, episodes, videos, stats: StoredStats::default() }))
}

impl LeRobot {
    /// Names the episode in an error, if the rows lie within one.
    fn blame(&self, rows: &Range<u64>) -> impl Fn(Error) -> Error + use<> {
        let episode = self.episodes.of_row(rows.start);
        let number = (rows.end <= self.episodes.rows(episode).end).then(|| self.episodes.number(episode));
        move |error| if let Some(number) = number { error.in_episode(number) } else { error }
    }

    /// An episode's values of a column of single numbers, if the tables have it.
    fn scalars(&self, column: &str, episode: usize, watch: &Watch) -> Result<Option<Vec<f64>>> {
        if self.tables.dtype(column).is_none() {
            return Ok(None);
        }
        let (field, mut values) = (Field::new(column, Dtype::Float64, &[], Default::default()), Vec::new());
        Dtype::Float64.decode(&self.tables.read_numbers(&field, self.episodes.rows(episode), watch)?, &mut values);
        Ok(Some(values))
    }

    /// Fails if `index` says that the rows are another episode's, since either one's video may then be theirs.
    fn require_own_rows(&self, episode: usize, watch: &Watch) -> Result<()> {
        let Some(bounds) = &self.declared[episode].rows else { return Ok(()) };
        let Some(indices) = self.scalars("index", episode, watch)? else { return Ok(()) };
        let stored = indices[0] as i64..indices[indices.len() - 1] as i64 + 1;
        let claims_them = |other: &Declared| other.rows.as_ref() == Some(&stored);
        let Some(other) = (stored != *bounds).then(|| self.declared.iter().position(claims_them)).flatten() else {
            return Ok(());
        };
        // Some writers count `index` afresh in each episode or file, and the other episode then has these too.
        if self.scalars("index", other, watch).is_ok_and(|theirs| theirs.as_ref() == Some(&indices)) {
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
    fn image_file(&self, column: &str, row: u64, watch: &Watch) -> Result<Vec<u8>> {
        let named = self.tables.read_binary(column, Some("path"), row..row + 1, watch)?.pop().flatten();
        let table = self.tables.location(self.episodes.of_row(row))?;
        let name = named.ok_or_else(|| Error::damaged(table, format!("{column:?} lacks a picture")))?;
        let path = self.info.inside(&String::from_utf8_lossy(&name))?;
        storage::read(&path, crate::files::MAX_TEXT_BYTES)
    }

    fn read_table_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        let (name, span) = (&self.catalog.fields[field].name, rows[0]..rows[rows.len() - 1] + 1);
        let cells = match &self.storage[field] {
            Storage::Records => self.tables.read_records(name, span.clone()),
            Storage::Images(_) => self.tables.read_binary(name, Some("bytes"), span.clone(), watch),
            _ => self.tables.read_binary(name, None, span.clone(), watch),
        };
        let cells = cells.map_err(self.blame(&span))?;
        for &row in rows {
            watch.check()?;
            let (cell, episode) = (&cells[(row - span.start) as usize], self.episodes.of_row(row));
            let table = self.tables.location(episode)?;
            let mut pass_on = || {
                let Storage::Images(depth) = &self.storage[field] else {
                    return deliver(row, Item::Text(cell.as_deref().unwrap_or_default()));
                };
                let file = cell.clone().map_or_else(|| self.image_file(name, row, watch).map(Into::into), Ok)?;
                let image = Image::decode(&file)
                    .inspect(|image| {
                        if depth.is_none() && image.dtype == Dtype::Uint16 {
                            let cause = format!("{name:?} has 16-bit pictures, which are read as 8-bit colour");
                            let oddity = Error::data(
                                table,
                                cause,
                                "if they are depth, set is_depth_map in the feature's `info`",
                            );
                            watch.warn(Severity::Note, "16 bits", oddity);
                        }
                    })
                    .and_then(|image| if let Some(unit) = depth { unit.apply(&image) } else { image.into_rgb() });
                let step = row - self.episodes.rows(episode).start;
                let image = image.map_err(|cause| {
                    Error::damaged(table, format!("the picture of {name:?} at step {step} cannot be decoded: {cause}"))
                })?;
                deliver(row, Item::Frame(&image.frame()))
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

    fn location(&self, field: usize, episode: usize) -> Result<PathBuf> {
        match self.storage[field] {
            Storage::Video(_) => self.video(field, episode),
            _ => self.tables.location(episode).map(Into::into),
        }
    }

    fn videos(&self) -> Option<&Videos> {
        Some(&self.videos)
    }

    fn extents(&self, field: usize, block: Range<u64>, watch: &Watch) -> Result<Vec<Extent>> {
        match &self.storage[field] {
            Storage::Video(_) => video::extents(self, field, block, watch),
            _ => self.tables.extents(&self.catalog.fields[field].name, block),
        }
    }

    fn block(&self, field: usize, row: u64, watch: &Watch) -> Result<Range<u64>> {
        Ok(match self.storage[field] {
            Storage::Video(_) => video::block(self, field, row, watch)?,
            Storage::Images(_) => {
                let group = self.tables.group(row);
                let start = row - (row - group.start) % ITEM_BLOCK_ROWS;
                start..group.end.min(start + ITEM_BLOCK_ROWS)
            }
            _ => self.tables.group(row),
        })
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, watch: &Watch) -> Result<Vec<u8>> {
        let read = match &self.storage[field] {
            Storage::Tasks(tasks) => tasks.labels(&self.tables, &self.episodes, rows.clone(), watch),
            _ => self.tables.read_numbers(&self.catalog.fields[field], rows.clone(), watch),
        };
        read.map_err(self.blame(&rows))
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        let Storage::Video(camera) = &self.storage[field] else {
            return self.read_table_items(field, rows, deliver, watch);
        };
        let Some(codes) = &camera.depth else { return video::read(self, field, rows, deliver, watch) };
        let mut in_millimetres = |row, item: Item| match item {
            Item::Frame(frame) => deliver(row, Item::Frame(&codes.apply(frame)?.frame())),
            text => deliver(row, text),
        };
        video::read(self, field, rows, &mut in_millimetres, watch)
    }

    fn stored_stats(&self, field: usize) -> Result<Option<(Stats, PathBuf)>> {
        self.stats.of(&self.info, &self.catalog.fields[field].name)
    }

    fn metadata_locations(&self) -> Vec<PathBuf> {
        vec![self.info.root.join("meta")]
    }

    fn audit(&self, episode: usize, watch: &Watch) -> Result<()> {
        let (table, declared) = (self.tables.location(episode)?, &self.declared[episode]);
        let fault = |cause: String, remedy| Error::data(table, cause, remedy).in_episode(declared.number);
        self.require_own_rows(episode, watch)?;
        let numbers = self.scalars(Field::EPISODE_INDEX, episode, watch)?.unwrap_or_default();
        if let Some(other) = numbers.iter().find(|&&number| number != declared.number as f64) {
            let cause = format!("its table has rows whose episode_index is {other}");
            watch.record(
                Severity::Fault,
                fault(cause, "epifeed goes by the file's name, so check that it is the right table"),
            );
        }
        if let Some(steps) = self.scalars(Field::FRAME_INDEX, episode, watch)?
            && let Some(row) = (1..steps.len()).find(|&row| steps[row] != steps[row - 1] + 1.0)
        {
            let cause = format!("frame_index goes from {} to {} at row {row}", steps[row - 1], steps[row]);
            return Err(fault(cause, "rows are missing or out of order, so leave the episode out"));
        }
        if let Some((bounds, indices)) = declared.rows.clone().zip(self.scalars("index", episode, watch)?) {
            let stored = indices[0] as i64..indices[indices.len() - 1] as i64 + 1;
            if stored != bounds {
                let cause =
                    format!("its rows have the indices {stored:?}, but the metadata gives its bounds as {bounds:?}");
                watch.record(
                    Severity::Fault,
                    fault(cause, "mend dataset_from_index and dataset_to_index; epifeed goes by episode_index"),
                );
            }
        }
        // With a camera, the clock is compared with its video instead.
        if !self.storage.iter().any(|storage| matches!(storage, Storage::Video(_)))
            && let Some(times) = self.scalars("timestamp", episode, watch)?
            && let Some(row) =
                (0..times.len()).find(|&row| ((times[row] - times[0]) * self.info.fps - row as f64).abs() > 0.5)
        {
            let cause = format!(
                "row {row} has the timestamp {:.4} s, which does not fit {} rows a second",
                times[row], self.info.fps
            );
            watch.record(Severity::Fault, fault(cause, "windows count rows, so check that the rate is right"));
        }
        Ok(())
    }
}
