//! Reading the rows of an open dataset of HDF5 files.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Dtype, Episode, FieldKind};

use super::array::Array;
use super::chunks::Chunks;
use super::columns::{Column, Contents, is_planar};
use super::file::Hdf5File;
use super::masks;
use super::names::last_name;
use super::recordings::Recording;
use crate::codecs::image::Image;
use crate::runtime::{Context, Recent, Severity};
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source};
use crate::storage::{Location, Slot, Tag};
use crate::{Error, Result};

pub(super) struct Hdf5 {
    catalog: Catalog,
    episodes: Episodes,
    recordings: Vec<Recording>,
    /// Where each recording lies among the rows.
    spans: Episodes,
    /// One for each field but a `task` of labels, which comes last.
    columns: Vec<Column>,
    layouts: Vec<String>,
    /// By recording and field.
    chunks: Recent<(usize, usize), Chunks>,
}

/// A field's array in one recording, with its file open.
struct OpenArray<'a> {
    column: &'a Column,
    array: &'a Array,
    file: Hdf5File<'a>,
    chunks: Arc<Chunks>,
}

impl Hdf5 {
    pub fn new(catalog: Catalog, recordings: Vec<Recording>, columns: Vec<Column>, layouts: Vec<String>) -> Self {
        let has_final_rows = catalog.fields.iter().any(|field| field.has_final_row);
        let episodes = Episodes::with_final_rows(&catalog.episodes, has_final_rows);
        let spans = Vec::from_iter(recordings.iter().map(|recording| Episode { number: 0, steps: recording.steps }));
        let spans = Episodes::with_final_rows(&spans, has_final_rows);
        Self { catalog, episodes, recordings, spans, columns, layouts, chunks: Recent::of_bytes(64) }
    }

    fn recording_of(&self, episode: usize) -> usize {
        self.recordings.partition_point(|recording| recording.episodes.end <= episode)
    }

    /// Nothing, for labels and where the recording lacks the field.
    fn array(&self, field: usize, recording: usize) -> Result<Option<&Array>> {
        let arrays = self.recordings[recording].arrays.as_ref().map_err(Error::clone)?;
        let Some(Column { field, misfits, .. }) = self.columns.get(field) else { return Ok(None) };
        match misfits.binary_search_by_key(&recording, |(position, _)| *position) {
            Ok(misfit) => Err(misfits[misfit].1.clone()),
            Err(_) => Ok(arrays.get(&field.name)),
        }
    }

    fn open_array<'a>(&'a self, field: usize, recording: usize, context: &'a Context) -> Result<Option<OpenArray<'a>>> {
        let Some(array) = self.array(field, recording)? else { return Ok(None) };
        let file = Hdf5File::open(&self.recordings[recording].file, context)?;
        let chunks = self.chunks.get(&(recording, field), context, || array.chunks(&file), Chunks::memory)?;
        Ok(Some(OpenArray { column: &self.columns[field], array, file, chunks }))
    }

    /// Appends rows that count from the start of a recording.
    fn append_rows(
        &self,
        field: usize,
        recording: usize,
        rows: Range<u64>,
        out: &mut Vec<u8>,
        context: &Context,
    ) -> Result<()> {
        let described = &self.catalog.fields[field];
        let opened = self.open_array(field, recording, context)?;
        if field == self.columns.len() {
            out.extend(rows.flat_map(|_| self.recordings[recording].task.to_le_bytes()));
            return Ok(());
        }
        let end = out.len() as u64 + (rows.end - rows.start) * described.elements() * described.dtype.size() as u64;
        if let Some(opened) = opened.filter(|opened| rows.start < opened.array.rows()) {
            out.append(&mut opened.numbers(rows.start..rows.end.min(opened.array.rows()))?);
        }
        // The core asks for no row that a field lacks, but whole episodes are read at a time.
        out.resize(end as usize, 0);
        Ok(())
    }
}

impl OpenArray<'_> {
    /// With planar pictures turned to have their channels last.
    fn read(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let bytes = self.array.read(&self.file, &self.chunks, rows)?;
        if !is_planar(&self.column.field.name, self.array) || bytes.is_empty() {
            return Ok(bytes);
        }
        let mut out = vec![0; bytes.len()];
        let size = self.array.row_bytes() as usize;
        for (planes, out) in bytes.chunks_exact(size).zip(out.chunks_exact_mut(size)) {
            for (channel, plane) in planes.chunks_exact(size / 3).enumerate() {
                out[channel..].iter_mut().step_by(3).zip(plane).for_each(|(out, level)| *out = *level);
            }
        }
        Ok(out)
    }

    /// In the field's type.
    fn numbers(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let wanted = self.column.field.dtype;
        let stored = self.array.element.dtype().unwrap_or(wanted);
        stored.try_cast(self.read(rows)?, wanted).ok_or_else(|| {
            let key = &self.array.key;
            let cause = format!("{key:?} holds a {stored} that is no {wanted}, the type that other episodes call for");
            Error::data(self.file.location(), cause, "store it as one type in all episodes")
        })
    }

    /// `stored` is the row with the dataset's number `row`, which is `step` within the array.
    fn deliver(&self, row: u64, step: u64, stored: &[u8], deliver: &mut Deliver) -> Result<()> {
        let Self { column: Column { field, contents, .. }, array, file, .. } = self;
        match (contents, &array.shape[1..]) {
            (Contents::Text, _) => deliver(row, Item::Text(array.element.text(&array.contents(file, stored)?))),
            (Contents::Numbers, &[first, second, third]) => {
                let size = if is_planar(&field.name, array) { [second, third, first] } else { [first, second, third] };
                deliver(row, Item::Frame(&Frame::packed(stored, field.dtype, size.map(|side| side as u32))))
            }
            _ => {
                let image = Image::decode(&array.contents(file, stored)?);
                let image = if field.dtype == Dtype::Uint8 { image.and_then(Image::into_rgb) } else { image };
                let image = image.map_err(|cause| file.damaged(&array.key, format!("step {step}: {cause}")))?;
                deliver(row, Item::Frame(&image.frame()))
            }
        }
    }

    /// `check` counts this as a fault in pictures, and as a note in other fields.
    fn gap(&self) -> Option<Error> {
        self.chunks.has_gaps.then(|| {
            let cause = format!("a part of {:?} was never written, and reads as the fill value", self.array.key);
            Error::data(self.file.location(), cause, "if the recording was cut short, leave the episode out")
        })
    }
}

impl Source for Hdf5 {
    fn format(&self) -> &'static str {
        "hdf5"
    }

    fn episode_layouts(&self) -> &[String] {
        &self.layouts
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        let recording = self.recording_of(episode);
        self.array(field, recording).map(|_| Location::clone(&self.recordings[recording].file))
    }

    fn block(&self, field: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        let recording = self.spans.of_row(row);
        let span = self.spans.span(recording);
        Ok(match self.array(field, recording).ok().flatten() {
            Some(array) if row - span.start < array.rows() => {
                let block = array.block(row - span.start);
                span.start + block.start..span.end.min(span.start + block.end)
            }
            Some(array) => span.start + array.rows()..span.end,
            None => span,
        })
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for (recording, own) in self.spans.split(rows) {
            let origin = self.spans.span(recording).start;
            let blame = self.episodes.blame_rows(&(origin + own.start..origin + own.end));
            self.append_rows(field, recording, own, &mut out, context).map_err(blame)?;
        }
        Ok(out)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let Some((&first, &last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        let recording = self.spans.of_row(first);
        let origin = self.spans.span(recording).start;
        let mut read = || {
            let opened = self.open_array(field, recording, context)?;
            let Some(opened) = opened.filter(|opened| first - origin < opened.array.rows()) else { return Ok(()) };
            if let Some(gap) = opened.gap().filter(|_| opened.column.field.kind == FieldKind::Picture) {
                context.warn(Severity::Note, "never written", gap);
            }
            let bytes = opened.read(first - origin..last + 1 - origin)?;
            let row_bytes = opened.array.row_bytes() as usize;
            rows.iter().try_for_each(|&row| {
                context.check()?;
                opened.deliver(row, row - origin, &bytes[(row - first) as usize * row_bytes..][..row_bytes], deliver)
            })
        };
        read()
            .map_err(|error: Error| error.in_file(&*self.recordings[recording].file))
            .map_err(self.episodes.blame_rows(&(first..last + 1)))
    }

    fn provenance(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        let recording = self.spans.of_row(rows[0]);
        let origin = self.spans.span(recording).start;
        let array = self.array(field, recording).ok().flatten().filter(|array| rows[0] - origin < array.rows());
        let Some(array) = array else { return Ok(Vec::new()) };
        let tag = Tag::look_up(slice::from_ref(&self.recordings[recording].file), &array.key, context)?;
        Ok(tag.map(|tag| tag.slots(rows, origin)).unwrap_or_default())
    }

    fn in_mask(&self, name: &str, episodes: &[u32], context: &Context) -> Result<Vec<bool>> {
        let group = |episode: usize| last_name(&self.catalog.names[episode]);
        let file = |episode: u32| &self.recordings[self.recording_of(episode as usize)].file;
        let mut flags = Vec::new();
        for of_file in episodes.chunk_by(|&a, &b| Arc::ptr_eq(file(a), file(b))) {
            let file = file(of_file[0]);
            let recordings = self.recordings.iter().filter(|recording| Arc::ptr_eq(&recording.file, file));
            let groups = recordings.flat_map(|recording| recording.episodes.clone()).map(group).collect();
            let listed = masks::read(file, name, &groups, context)?;
            flags.extend(of_file.iter().map(|&episode| listed.contains(group(episode as usize))));
        }
        Ok(flags)
    }

    fn layout(&self, field: usize) -> FieldLayout {
        let is_encoded =
            self.columns.get(field).is_some_and(|column| matches!(column.contents, Contents::Files { .. }));
        FieldLayout { is_encoded, has_stills: is_encoded, ..FieldLayout::default() }
    }

    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        let recording = self.recording_of(episode);
        let Recording { file, episodes, .. } = &self.recordings[recording];
        // The episodes of a flat file share their oddities, which are told once.
        let note = |oddity| {
            if episode == episodes.start {
                context.record(Severity::Note, self.episodes.blame(episode)(oddity));
            }
        };
        for (position, Column { field, .. }) in self.columns.iter().enumerate() {
            let Some(opened) = self.open_array(position, recording, context)? else {
                let cause = format!("it lacks {:?}, which other episodes have", field.name);
                note(Error::data(&**file, cause, "leave it out of recipes that read this field"));
                continue;
            };
            match opened.gap() {
                Some(gap) if field.kind == FieldKind::Picture => return Err(gap),
                gap => gap.into_iter().for_each(note),
            }
        }
        Ok(())
    }
}
