//! Frame-exact reading of video files.
//!
//! A file is scanned once into an [`Index`] of its packets. Frames are then decoded from packets
//! read by position, so nothing depends on a container's idea of seeking.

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

use self::cursor::Cursor;
pub(crate) use self::decoder_pool::DecoderPool;
pub(crate) use self::index::Index;
pub(crate) use self::scan::summarize;
use crate::runtime::{Context, Recent};
use crate::storage::Location;
use crate::{ErrorKind, Result};

pub(crate) const EXTENSIONS: &[&str] = &[
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "wmv", "ogv", "3gp", "ivf",
    "nut", "y4m",
];

/// The indexes of one dataset's videos, and the decoders that read them.
pub(crate) struct VideoReader {
    indexes: Recent<Location, Index>,
    decoders: DecoderPool,
}

impl VideoReader {
    pub fn new(decoders: &DecoderPool) -> Self {
        Self { indexes: Recent::of_bytes(16), decoders: decoders.clone() }
    }

    pub fn index(&self, video: &Location, context: &Context) -> Result<Arc<Index>> {
        let index =
            self.indexes.get(video, context, || scan::scan(&video.handle(context)?, true, context), Index::memory)?;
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
