//! Frame-exact reading of video files.
//!
//! A file is scanned once into an [`Index`] of its packets. Frames are then decoded from packets
//! read by position, so nothing depends on a container's idea of seeking.
//!
//! A packet that the decoder finds damaged is an error. Most codecs have no checksum, though, so other damage gives
//! wrong pixels. MPEG-TS has no table of its frames, and can lose one unnoticed.

mod boxes;
mod cursor;
mod decoder_pool;
mod ffmpeg;
mod frames;
mod h264;
mod index;
mod nal;
mod orientation;
mod scan;

use std::sync::Arc;

use epifeed_core::pixel::Frame;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::cursor::Cursor;
pub(crate) use self::decoder_pool::DecoderPool;
pub(crate) use self::ffmpeg::ffmpeg_version;
pub(crate) use self::index::Index;
use self::scan::Summary;
use crate::runtime::{Context, Recent};
use crate::storage::{DatasetCache, Handle, Location, Shelf, Slot, Tag};
use crate::{ErrorKind, Result};

pub(crate) const EXTENSIONS: &[&str] = &[
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv", "ogv", "3gp", "ivf",
    "nut", "y4m",
];

/// The indexes of one dataset's videos, and the decoders that read them.
///
/// A video's `number` is its place in the disk cache. It must be the same from run to run, and no other video's.
pub(crate) struct VideoReader {
    indexes: Recent<Location, Index>,
    decoders: DecoderPool,
    kept_indexes: Option<Shelf>,
    kept_summaries: Option<Shelf>,
}

impl VideoReader {
    pub fn new(decoders: &DecoderPool, disk: Option<&DatasetCache>) -> Arc<Self> {
        let shelf = |contents| disk.map(|disk| disk.shelf(contents, &ffmpeg_version()));
        Arc::new(Self {
            indexes: Recent::of_bytes(16),
            decoders: decoders.clone(),
            kept_indexes: shelf("video indexes"),
            kept_summaries: shelf("video lengths"),
        })
    }

    /// For work that reads each keyframe interval once.
    pub fn for_one_pass() -> Arc<Self> {
        Self::new(&DecoderPool::for_one_pass(), None)
    }

    pub fn summarize(&self, video: &Location, number: u64, context: &Context) -> Result<Summary> {
        let file = video.handle(context)?;
        kept_or_made(self.kept_summaries.as_ref(), &file, number, || scan::summarize(&file, context), context)
    }

    pub fn index(&self, video: &Location, number: impl FnOnce() -> u64, context: &Context) -> Result<Arc<Index>> {
        let load = || {
            let file = video.handle(context)?;
            let scan = || scan::scan(&file, true, context);
            let index = kept_or_made(self.kept_indexes.as_ref(), &file, number(), scan, context)?;
            Ok(Index { file, ..index })
        };
        let index = self.indexes.get(video, context, load, Index::memory)?;
        Ok(index.thorough.get().cloned().flatten().unwrap_or(index))
    }

    /// Passes on each of `frames` in turn. They ascend and share a keyframe.
    pub fn read(
        &self,
        index: &Arc<Index>,
        frames: &[u32],
        mut deliver: impl FnMut(&Frame) -> Result<()>,
        context: &Context,
    ) -> Result<()> {
        let mut delivered = 0;
        // The outer error is the caller's own, and the inner one the video's.
        let mut decode = |index: &Arc<Index>, sparing: bool| {
            let remaining = &frames[delivered..];
            let mut refusal = Ok(());
            let mut cursor = if sparing { Cursor::new(index) } else { self.decoders.take(index, remaining, context) }?;
            let read = cursor.read(remaining, sparing, context, |frame| {
                delivered += 1;
                refusal = deliver(frame);
                refusal.clone()
            });
            refusal.map(|()| read.map(|()| self.decoders.put_back(cursor, context)))
        };
        // Which frames are lost to damage must not depend on what was read before, so the last try starts afresh.
        let read = decode(index, false).and_then(|read| match read {
            Err(error) if error.kind() == ErrorKind::Data => {
                decode(&thorough_index(index, context)?.unwrap_or_else(|| index.clone()), true)?
            }
            read => read,
        });
        read.map_err(|error| error.in_file(index.location()))
    }
}

fn kept_or_made<T: Serialize + DeserializeOwned>(
    shelf: Option<&Shelf>,
    file: &Handle,
    number: u64,
    make: impl FnOnce() -> Result<T>,
    context: &Context,
) -> Result<T> {
    match shelf.and_then(|shelf| Some((shelf, Tag::of([file], "")?))) {
        Some((shelf, tag)) => shelf.get_or_make(Slot { row: number, tag }, make, context),
        None => make(),
    }
}

/// A second opinion on a file whose header has led to a failure. It must show the same frames.
fn thorough_index(index: &Index, context: &Context) -> Result<Option<Arc<Index>>> {
    let scan = || match scan::scan(&index.file, false, context) {
        Err(error) if error.kind() != ErrorKind::Data => Err(error),
        scanned => {
            let packets = |index: &Index| Vec::from_iter(index.frames.iter().map(|frame| frame.packet));
            Ok(Box::new(scanned.ok().filter(|scanned| packets(scanned) == packets(index)).map(Arc::new)))
        }
    };
    if index.is_skimmed { index.thorough.get_or_try_init(scan).cloned() } else { Ok(None) }
}
