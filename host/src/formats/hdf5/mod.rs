//! HDF5 episodes: SPiRL's `trajN`, robomimic's `data/demo_N`, or a file each as ALOHA writes them.

mod array;
mod columns;
mod file;
mod links;
mod survey;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Dtype, FieldKind};

use self::array::{Array, Chunks, Element};
use self::columns::{Column, Form};
use self::file::Hdf5File;
use crate::codecs::image::Image;
use crate::error::UnlessOutage;
use crate::runtime::{Context, Recent, Severity};
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source};
use crate::storage::Location;
use crate::{Error, Result};

pub(super) const EXTENSIONS: &[&str] = &["h5", "hdf5", "hdf"];

struct Episode {
    file: Arc<Location>,
    steps: u64,
    /// An episode that cannot be read has one step that fails, so that it is refused and not skipped.
    arrays: Result<BTreeMap<String, Array>>,
    /// A label of the field `task`.
    task: u32,
}

impl Episode {
    fn array(&self, name: &str) -> Option<&Array> {
        self.arrays.as_ref().ok()?.get(name)
    }
}

struct Hdf5 {
    catalog: Catalog,
    episodes: Episodes,
    stored: Vec<Episode>,
    /// One for each field but `task`, which comes last.
    columns: Vec<Column>,
    /// By episode and field.
    chunks: Recent<(usize, usize), Option<Chunks>>,
}

/// Episodes are named by their paths from `root`.
pub(crate) fn open(root: &Location, files: &[Location], context: &Context) -> Result<Arc<dyn Source>> {
    let survey = |file: &Location, context: &Context| {
        Hdf5File::open(file, context).and_then(|file| survey::episodes(&file)).unless_outage()
    };
    let surveys = files.first().unwrap_or(root).for_reads(context).map("Reading HDF5 files", files, survey)?;
    let mut catalog = Catalog::default();
    let mut stored = Vec::new();
    let mut numbers = Vec::new();
    let mut tasks = tasks::Tasks::default();
    for (file, survey) in files.iter().zip(surveys) {
        let whole =
            |error| vec![survey::Found { group: String::new(), number: None, task: None, contents: Err(error) }];
        let survey = survey.unwrap_or_else(whole);
        let shared = Arc::new(file.clone());
        let is_alone = survey.len() == 1;
        for survey::Found { group, number, task, contents } in survey {
            let name = file.name_from(root);
            catalog.names.push(if group.is_empty() { name } else { format!("{name}/{group}") });
            numbers.push(if files.len() == 1 {
                number.or(trailing_number(file))
            } else {
                trailing_number(file).filter(|_| is_alone)
            });
            let steps = contents.as_ref().map_or(1, |(steps, _)| *steps);
            stored.push(Episode {
                file: shared.clone(),
                steps,
                arrays: contents.map(|(_, arrays)| arrays),
                task: tasks.label(file, task, context)?,
            });
        }
    }
    if let Some(Err(error)) =
        stored.first().map(|first| &first.arrays).filter(|_| stored.iter().all(|episode| episode.arrays.is_err()))
    {
        return Err(error.clone());
    }
    // The stored numbers serve if they tell the episodes apart.
    let numbers: Option<Vec<i64>> = numbers.into_iter().collect();
    let numbers = numbers
        .filter(|numbers| numbers.is_sorted_by(|a, b| a < b))
        .unwrap_or_else(|| (0..stored.len() as i64).collect());
    catalog.episodes = numbers
        .into_iter()
        .zip(&stored)
        .map(|(number, episode)| epifeed_core::Episode { number, steps: episode.steps })
        .collect();

    let names: BTreeSet<&String> =
        stored.iter().flat_map(|episode| episode.arrays.iter().flat_map(BTreeMap::keys)).collect();
    let mut columns = Vec::new();
    for name in names {
        match columns::column(name, &stored, columns::first_picture_file(name, &stored, context)?) {
            Ok(column) => columns.push(column),
            Err(misfit) => drop(catalog.unavailable.insert(name.clone(), misfit.to_string())),
        }
    }
    catalog.fields = columns.iter().map(|column| column.field.clone()).collect();
    tasks.describe(&mut catalog);
    let episodes = Episodes::new(&catalog.episodes);
    let chunks = Recent::of_bytes(64);
    Ok(Arc::new(Hdf5 { catalog, episodes, stored, columns, chunks }))
}

/// The 12 of `episode_12.hdf5`.
fn trailing_number(file: &Location) -> Option<i64> {
    let stem = file.file_stem()?;
    stem[stem.trim_end_matches(|letter: char| letter.is_ascii_digit()).len()..].parse().ok()
}

impl Hdf5 {
    /// Nothing, for `task` and where the episode lacks the field.
    fn array(&self, field: usize, episode: usize) -> Result<Option<&Array>> {
        let arrays = self.stored[episode].arrays.as_ref().map_err(Error::clone)?;
        let Some(Column { field, misfits, .. }) = self.columns.get(field) else { return Ok(None) };
        match misfits.binary_search_by_key(&episode, |(position, _)| *position) {
            Ok(misfit) => Err(misfits[misfit].1.clone()),
            Err(_) => Ok(arrays.get(&field.name)),
        }
    }

    /// Steps of one episode, with planar pictures turned to have their channels last.
    fn read(
        &self,
        field: usize,
        episode: usize,
        array: &Array,
        file: &Hdf5File,
        steps: Range<u64>,
        context: &Context,
    ) -> Result<Vec<u8>> {
        let Column { field: described, encoded, .. } = &self.columns[field];
        let index = || {
            let chunks = array.chunks(file)?;
            if chunks.is_none() && described.kind == FieldKind::Picture && array.is_irregular() {
                self.gap(array, file)?.into_iter().for_each(|gap| context.warn(Severity::Note, "never written", gap));
            }
            Ok(chunks)
        };
        let chunks =
            self.chunks.get(&(episode, field), context, index, |chunks| chunks.as_ref().map_or(100, Chunks::memory))?;
        let bytes = array.read(file, Option::as_ref(&chunks), steps, context)?;
        if Form::of(&described.name, array, *encoded) != Form::Planar || bytes.is_empty() {
            return Ok(bytes);
        }
        let mut out = vec![0; bytes.len()];
        let size = array.row_bytes() as usize;
        for (planes, out) in bytes.chunks_exact(size).zip(out.chunks_exact_mut(size)) {
            for (channel, plane) in planes.chunks_exact(size / 3).enumerate() {
                out[channel..].iter_mut().step_by(3).zip(plane).for_each(|(out, level)| *out = *level);
            }
        }
        Ok(out)
    }

    fn gap(&self, array: &Array, file: &Hdf5File) -> Result<Option<Error>> {
        let cause = format!("a part of {:?} was never written, and reads as the fill value", array.key);
        Ok(array
            .has_gaps(file)?
            .then(|| Error::data(file.location(), cause, "if the recording was cut short, leave the episode out")))
    }

    fn episode_rows(
        &self,
        field: usize,
        episode: usize,
        steps: Range<u64>,
        out: &mut Vec<u8>,
        context: &Context,
    ) -> Result<()> {
        let described = &self.catalog.fields[field];
        let stored = &self.stored[episode];
        let array = self.array(field, episode)?;
        if field == self.columns.len() {
            out.extend(steps.flat_map(|_| stored.task.to_le_bytes()));
            return Ok(());
        }
        let end = out.len() as u64 + (steps.end - steps.start) * described.elements() * described.dtype.size() as u64;
        if let Some(array) = array.filter(|array| steps.start < array.rows()) {
            let mut bytes = self.read(
                field,
                episode,
                array,
                &Hdf5File::open(&stored.file, context)?,
                steps.start..steps.end.min(array.rows()),
                context,
            )?;
            if let Element::Number { dtype, .. } = array.element {
                bytes = dtype.cast(bytes, described.dtype);
            }
            out.append(&mut bytes);
        }
        // The core asks for no row that a field lacks, but whole episodes are read at a time.
        out.resize(end as usize, 0);
        Ok(())
    }
}

impl Source for Hdf5 {
    fn format(&self) -> &'static str {
        "hdf5"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        self.array(field, episode).map(|_| Location::clone(&self.stored[episode].file))
    }

    fn block(&self, field: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        let episode = self.episodes.of_row(row);
        let rows = self.episodes.rows(episode);
        Ok(match self.array(field, episode).ok().flatten() {
            Some(array) if row - rows.start < array.rows() => {
                let block = array.block(row - rows.start);
                rows.start + block.start..rows.start + block.end
            }
            Some(array) => rows.start + array.rows()..rows.end,
            None => rows,
        })
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for (episode, steps) in self.episodes.split(rows) {
            self.episode_rows(field, episode, steps, &mut out, context).map_err(self.episodes.blame(episode))?;
        }
        Ok(out)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let Some(&first) = rows.first() else { return Ok(()) };
        let episode = self.episodes.of_row(first);
        let origin = self.episodes.rows(episode).start;
        let location = &*self.stored[episode].file;
        let mut read = || {
            let Some(array) = self.array(field, episode)?.filter(|array| first - origin < array.rows()) else {
                return Ok(());
            };
            let file = Hdf5File::open(location, context)?;
            let column = &self.columns[field];
            let bytes =
                self.read(field, episode, array, &file, first - origin..rows[rows.len() - 1] + 1 - origin, context)?;
            for &row in rows {
                context.check()?;
                let stored = &bytes[((row - first) * array.row_bytes()) as usize..][..array.row_bytes() as usize];
                let size = match (Form::of(&column.field.name, array, column.encoded), &array.shape[1..]) {
                    (Form::Plain, &[height, width, channels]) | (Form::Planar, &[channels, height, width]) => {
                        [height, width, channels]
                    }
                    _ => {
                        let image = match array.element {
                            Element::Variable(base) => Image::decode(&file.heap_object(&array.key, base, stored)?),
                            _ => Image::decode(stored),
                        };
                        let failed = |cause| file.damaged(&array.key, format!("step {}: {cause}", row - origin));
                        let image =
                            if column.field.dtype == Dtype::Uint8 { image.and_then(Image::into_rgb) } else { image };
                        deliver(row, Item::Frame(&image.map_err(failed)?.frame()))?;
                        continue;
                    }
                };
                deliver(row, Item::Frame(&Frame::packed(stored, column.field.dtype, size.map(|side| side as u32))))?;
            }
            Ok(())
        };
        read().map_err(|error: Error| self.episodes.blame(episode)(error.in_file(location)))
    }

    fn layout(&self, field: usize) -> FieldLayout {
        FieldLayout {
            is_encoded: self.columns.get(field).is_some_and(|column| column.encoded),
            ..FieldLayout::default()
        }
    }

    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        let file = Hdf5File::open(&self.stored[episode].file, context)?;
        for (position, Column { field, .. }) in self.columns.iter().enumerate() {
            let Some(array) = self.array(position, episode)? else {
                let cause = format!("it lacks {:?}, which other episodes have", field.name);
                let oddity = Error::data(file.location(), cause, "leave it out of recipes that read this field");
                context.record(Severity::Note, self.episodes.blame(episode)(oddity));
                continue;
            };
            match self.gap(array, &file)? {
                Some(gap) if field.kind == FieldKind::Picture => return Err(gap),
                Some(gap) => context.record(Severity::Note, self.episodes.blame(episode)(gap)),
                None => {}
            }
        }
        Ok(())
    }
}
