//! Lets FFmpeg read a [`File`], wherever that is.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr;

use ffmpeg_next::ffi;

use crate::runtime::Context;
use crate::storage::File;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Io {
    avio: *mut ffi::AVIOContext,
    /// Boxed, as `avio` points at it.
    reader: Box<Reader>,
}

struct Reader {
    file: File,
    context: Context,
    position: Cell<u64>,
    pretends: Cell<bool>,
    failure: RefCell<Option<Error>>,
}

unsafe extern "C" fn read(reader: *mut c_void, buffer: *mut u8, size: c_int) -> c_int {
    // SAFETY: this is the pointer that `Io::new` gave, and the reader outlives the `AVIOContext`.
    let reader = unsafe { &*reader.cast::<Reader>() };
    // A demuxer that tried again would only wait for the same retries.
    if reader.failure.borrow().is_some() {
        return ffi::AVERROR_EXTERNAL;
    }
    let size = reader.file.length().saturating_sub(reader.position.get()).min(size.max(0) as u64) as usize;
    let count = if reader.pretends.get() {
        Ok(size)
    } else {
        // SAFETY: FFmpeg's buffer has at least this size, and it is filled before a slice is made of it.
        let buffer = unsafe {
            buffer.write_bytes(0, size);
            std::slice::from_raw_parts_mut(buffer, size)
        };
        reader.file.read_at(buffer, reader.position.get(), &reader.context)
    };
    match count {
        Ok(0) => ffi::AVERROR_EOF,
        Ok(count) => {
            reader.position.set(reader.position.get() + count as u64);
            count as c_int
        }
        Err(error) => {
            reader.failure.replace(Some(error));
            ffi::AVERROR_EXTERNAL
        }
    }
}

unsafe extern "C" fn seek(reader: *mut c_void, offset: i64, whence: c_int) -> i64 {
    // SAFETY: as in `read`.
    let reader = unsafe { &*reader.cast::<Reader>() };
    // FFmpeg turns every other kind of seek into one from the start.
    match (whence & !ffi::AVSEEK_FORCE, u64::try_from(offset)) {
        (ffi::AVSEEK_SIZE, _) => reader.file.length() as i64,
        (0, Ok(position)) => {
            reader.position.set(position);
            offset
        }
        _ => ffi::AVERROR_INVALIDDATA.into(),
    }
}

impl Io {
    /// Nothing, if there is no memory.
    pub fn new(file: File, context: &Context) -> Option<Self> {
        let reader = Box::new(Reader {
            file,
            context: context.clone(),
            position: 0.into(),
            pretends: false.into(),
            failure: None.into(),
        });
        // SAFETY: the buffer is FFmpeg's own and has the size given. The callbacks only share the reader.
        let avio = unsafe {
            let buffer = ptr::NonNull::new(ffi::av_mallocz(BUFFER_BYTES))?.as_ptr().cast();
            let opaque = ptr::from_ref(&*reader).cast_mut().cast();
            ffi::avio_alloc_context(buffer, BUFFER_BYTES as c_int, 0, opaque, Some(read), None, Some(seek))
        };
        (!avio.is_null()).then(|| Self { avio, reader })
    }

    pub fn avio(&self) -> *mut ffi::AVIOContext {
        self.avio
    }

    pub fn file(&self) -> &File {
        &self.reader.file
    }

    /// From now on reads succeed without reading, and leave FFmpeg's buffers as they were.
    pub fn pretend(&self) {
        self.reader.pretends.set(true);
        // SAFETY: `avio` is ours. This spares a copy out of its buffer.
        unsafe { (*self.avio).direct = 1 };
    }

    pub fn pretends(&self) -> bool {
        self.reader.pretends.get()
    }

    /// Demuxers take some failed reads for the end of the file, so callers ask here.
    pub fn check(&self) -> Result<()> {
        self.reader.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        // SAFETY: `avio` is ours, and so is its buffer, which FFmpeg may have replaced.
        unsafe {
            ffi::av_free((*self.avio).buffer.cast());
            ffi::avio_context_free(&mut self.avio);
        }
    }
}
