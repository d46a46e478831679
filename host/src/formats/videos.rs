//! A lone video, or a folder of them: an episode a file and a step a frame.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};

use crate::parallel::Crew;
use crate::source::{Deliver, Episodes, Source};
use crate::storage::Extent;
use crate::video::{self, Index, Timeline, Videos};
use crate::watch::Watch;
use crate::{Error, Result};

struct VideoFiles {
    /// Each episode's file, or why it cannot be read.
    paths: Vec<Result<PathBuf>>,
    catalog: Catalog,
    episodes: Episodes,
    videos: Videos,
}

/// Episodes are named by their paths from `root`.
pub(super) fn open(root: &Path, paths: &[PathBuf], crew: &Crew) -> Result<Arc<dyn Source>> {
    let paths = paths.to_vec();
    let summaries = crew.for_requests(root).map("Counting frames", &paths, |path, watch| {
        let summary = video::summarize(path, watch);
        watch.check().map(|()| summary)
    })?;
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
        names: paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into()).collect(),
        ..Catalog::default()
    };
    let episodes = Episodes::new(&catalog.episodes);
    let paths = paths.into_iter().zip(summaries).map(|(path, summary)| summary.map(|_| path)).collect();
    Ok(Arc::new(VideoFiles { paths, catalog, videos: Videos::new(episodes.clone()), episodes }))
}

impl Timeline for VideoFiles {
    fn videos(&self) -> &Videos {
        &self.videos
    }

    fn video(&self, _: usize, episode: usize) -> Result<PathBuf> {
        self.paths[episode].clone()
    }

    fn frames(&self, _: usize, episode: usize, index: &Index, _: &Watch) -> Result<Vec<u32>> {
        let (counted, found) = (self.catalog.episodes[episode].steps, index.frame_count());
        if counted != u64::from(found) {
            return Err(Error::damaged(
                &index.path,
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

    fn location(&self, field: usize, episode: usize) -> Result<PathBuf> {
        self.video(field, episode)
    }

    fn videos(&self) -> Option<&Videos> {
        Some(&self.videos)
    }

    fn extents(&self, field: usize, block: Range<u64>, watch: &Watch) -> Result<Vec<Extent>> {
        video::extents(self, field, block, watch)
    }

    fn block(&self, field: usize, row: u64, watch: &Watch) -> Result<Range<u64>> {
        video::block(self, field, row, watch)
    }

    fn read_rows(&self, _: usize, _: Range<u64>, _: &Watch) -> Result<Vec<u8>> {
        unreachable!("the only field is a picture")
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, watch: &Watch) -> Result<()> {
        video::read(self, field, rows, deliver, watch)
    }
}
