//! Soft and external links, which hdf5-pure neither follows nor lists. An episode behind one must not go unnoticed.

use std::sync::{Arc, Mutex};

use hdf5_pure::FormatError;

use crate::runtime::sync::lock;
use crate::storage::Reader;

/// An object header without messages, which is neither a group nor an array.
const EMPTY_OBJECT: [u8; 8] = [1, 0, 0, 0, 1, 0, 0, 0];

/// The names of the links among the bytes that the library has read. One of an old-style group has none.
#[derive(Clone, Default)]
pub(super) struct Links(Arc<Mutex<Vec<String>>>);

impl Links {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// The file as the library reads it.
pub(super) struct LinkSpotter {
    pub reader: Reader,
    pub links: Option<Links>,
}

/// The name in a link message that begins here, if it is of a soft or external link.
fn link_name(bytes: &[u8]) -> Option<String> {
    let [1, flags @ 8..32, 1 | 64, rest @ ..] = bytes else { return None };
    let optional = usize::from(flags & 4) * 2 + usize::from(flags & 16 != 0);
    let (&length, rest) = rest.get(optional..).filter(|_| flags & 11 == 8)?.split_first()?;
    Some(str::from_utf8(rest.get(..length.into())?).ok().filter(|name| !name.is_empty())?.into())
}

impl hdf5_pure::Source for LinkSpotter {
    fn len(&self) -> u64 {
        self.reader.file().length()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        // An old-style group gives a soft link the undefined address, which the library takes for an object's.
        if offset == u64::MAX {
            buffer.fill(0);
            buffer.iter_mut().zip(EMPTY_OBJECT).for_each(|(out, byte)| *out = byte);
            self.links.iter().for_each(|links| lock(&links.0).push(String::new()));
            return Ok(());
        }
        let read = self.reader.with_file(|file, context| file.read_exact_at(buffer, offset, context));
        read.map_err(|error| FormatError::Source(error.to_string()))?;
        if let Some(links) = &self.links {
            lock(&links.0).extend((0..buffer.len()).filter_map(|at| link_name(&buffer[at..])));
        }
        Ok(())
    }

    fn read_metadata_at(&self, offset: u64, length: usize) -> Result<Vec<u8>, FormatError> {
        if offset != u64::MAX {
            return self.read_exact_at(offset, length);
        }
        let mut header = vec![0; length.min(64)];
        self.read_at(offset, &mut header).map(|()| header)
    }
}
