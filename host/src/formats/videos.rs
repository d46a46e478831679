//! A lone video, or a folder of them: an episode a file and a step a frame.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};

use super::cameras::{self, Cameras, Timeline};
use super::lerobot;
use crate::codecs::video::{Index, VideoReader};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::{Deliver, Episodes, FieldLayout, Source};
use crate::storage::{Extent, Location, Slot};
use crate::{Error, Result};

struct VideoFiles {
    /// Each episode's file, or why it cannot be read.
    files: Vec<Result<Location>>,
    catalog: Catalog,
    episodes: Episodes,
    cameras: Cameras,
}

/// Episodes are named by their paths from `root`.
///
/// `files` are in the order of their paths, with numbers compared by value, and hidden files are not among them.
pub(super) fn open(
    root: &Location,
    files: &[Location],
    reader: &Arc<VideoReader>,
    context: &Context,
) -> Result<Arc<dyn Source>> {
    lerobot::refuse_partial_download(root, files, context)?;
    let summarize =
        |&number: &usize, context: &Context| reader.summarize(&files[number], number as u64, context).unless_outage();
    let summaries = root.for_reads(context).map("Counting frames", &Vec::from_iter(0..files.len()), summarize)?;
    if let [Err(error)] = &summaries[..] {
        return Err(error.clone());
    }
    // A file that cannot be counted stays an episode, of one step that fails, so that the others
    // keep their numbers and a recipe can leave it out.
    let steps = summaries.iter().map(|summary| summary.as_ref().map_or(1, |summary| summary.frames));
    let mut rates = summaries.iter().flatten().filter(|summary| summary.frames > 1).map(|summary| summary.fps);
    let fps =
        rates.next().flatten().filter(|fps| rates.all(|own| own.is_some_and(|own| (own / fps - 1.0).abs() < 1e-3)));
    let catalog = Catalog {
        episodes: (0..).zip(steps).map(|(number, steps)| Episode { number, steps }).collect(),
        fields: vec![Field::new("video", Dtype::Uint8, &[0, 0, 3], FieldKind::Picture)],
        fps,
        names: files.iter().map(|file| file.name_from(root)).collect(),
        ..Catalog::default()
    };
    let episodes = Episodes::new(&catalog.episodes);
    let files = files.iter().zip(summaries).map(|(file, summary)| summary.map(|_| file.clone())).collect();
    Ok(Arc::new(VideoFiles { files, catalog, episodes, cameras: Cameras::new(reader) }))
}

impl Timeline for VideoFiles {
    fn cameras(&self) -> &Cameras {
        &self.cameras
    }

    fn video(&self, _: usize, episode: usize) -> Result<Location> {
        self.files[episode].clone()
    }

    fn frames(&self, _: usize, episode: usize, index: &Index, _: &Context) -> Result<Vec<u32>> {
        let counted = self.catalog.episodes[episode].steps;
        let found = index.frame_count();
        if counted != u64::from(found) {
            return Err(Error::damaged(
                index.location(),
                format!("the video has {found} frames, but had {counted} when it was opened"),
            ));
        }
        Ok((0..found).collect())
    }
}

impl Source for VideoFiles {
    fn format(&self) -> &'static str {
        "video"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn location(&self, field: usize, episode: usize) -> Result<Location> {
        self.video(field, episode)
    }

    fn layout(&self, _: usize) -> FieldLayout {
        FieldLayout::ENCODED
    }

    fn extents(&self, field: usize, block: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        cameras::extents(self, field, block, context)
    }

    fn provenance(&self, field: usize, rows: &[u64], context: &Context) -> Result<Vec<Slot>> {
        cameras::provenance(self, field, rows, context)
    }

    fn block(&self, field: usize, row: u64, context: &Context) -> Result<Range<u64>> {
        cameras::block(self, field, row, context)
    }

    fn read_rows(&self, _: usize, _: Range<u64>, _: &Context) -> Result<Vec<u8>> {
        unreachable!("the only field is a picture")
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        cameras::read(self, field, rows, deliver, context)
    }
}
