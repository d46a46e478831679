//! A file as other people's parsers read it.
//!
//! They turn a failed read into an error of their own, or carry on as if the file had ended. So the reader remembers
//! an outage, and that is returned whatever the parser made of it.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::File;
use crate::runtime::Context;
use crate::runtime::panics::decoding;
use crate::{Error, Result};

/// A part of a file, with a cursor of its own.
#[derive(Clone)]
pub(crate) struct Reader {
    shared: Arc<Shared>,
    part: Range<u64>,
    position: u64,
}

struct Shared {
    file: File,
    context: Context,
    outage: OnceLock<Error>,
}

impl File {
    /// Runs a parser over the file. If it panics, the file counts as damaged.
    pub fn parse<T>(&self, context: &Context, parser: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        let shared = Arc::new(Shared { file: self.clone(), context: context.clone(), outage: OnceLock::new() });
        let reader = Reader { shared: shared.clone(), part: 0..self.length(), position: 0 };
        let parsed = decoding(self.location(), || parser(reader));
        shared.outage.get().cloned().map_or(parsed, Err)
    }
}

impl Reader {
    pub fn file(&self) -> &File {
        &self.shared.file
    }

    /// These bytes of the file, as a file of their own.
    pub fn part(&self, part: Range<u64>) -> Self {
        Self { shared: self.shared.clone(), part, position: 0 }
    }

    /// As [`Location::unreadable`](super::Location::unreadable), but after an outage it asks the storage no more.
    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        let Shared { file, context, outage } = &*self.shared;
        outage.get().cloned().unwrap_or_else(|| file.location().unreadable(cause, context))
    }

    /// Makes one of [`File`]'s reads, whose positions count from the start of the whole file.
    pub fn with_file<T>(&self, read: impl FnOnce(&File, &Context) -> Result<T>) -> io::Result<T> {
        let Shared { file, context, outage } = &*self.shared;
        let result = outage.get().cloned().map_or_else(|| read(file, context), Err);
        result.map_err(|error| {
            if error.is_outage() {
                outage.get_or_init(|| error.clone());
            }
            io::Error::other(error.cause())
        })
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.part.start.saturating_add(self.position).min(self.part.end);
        let wanted = (self.part.end - start).min(buffer.len() as u64) as usize;
        let count = self.with_file(|file, context| file.read_at(&mut buffer[..wanted], start, context))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => (self.part.end - self.part.start).checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Location;

    #[test]
    fn a_parser_cannot_hide_an_outage_but_may_overlook_other_errors() {
        let context = Context::for_test(1);
        let file = Location::local(std::env::current_exe().unwrap()).open(&context).unwrap();
        let overlook =
            |error: Error| file.parse(&context, |reader| Ok(reader.with_file(|_, _| Err::<(), _>(error)).is_err()));
        assert_eq!(overlook(Error::usage("no answer").into_outage()).unwrap_err().cause(), "no answer");
        assert_eq!(overlook(Error::damaged("file", "cut short")), Ok(true));
    }
}
