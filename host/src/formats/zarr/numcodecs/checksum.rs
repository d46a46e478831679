//! Checksums of four bytes, which are stored before or after what they cover.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Checksum {
    Adler32,
    Crc32,
    Crc32c,
    Fletcher32,
}

impl Checksum {
    /// Returns the bytes without their checksum.
    pub fn verify(self, stored: Cow<'_, [u8]>, leads: bool) -> Result<Cow<'_, [u8]>, String> {
        let length = stored.len().checked_sub(4).ok_or("it is too short to hold its checksum")?;
        let (covered, sum) = if leads { (4..stored.len(), 0..4) } else { (0..length, length..stored.len()) };
        if self.of(&stored[covered.clone()]).to_le_bytes() != stored[sum.clone()] {
            return Err(format!("it fails its {self:?} checksum"));
        }
        Ok(match stored {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[covered]),
            Cow::Owned(mut bytes) => {
                bytes.drain(sum);
                Cow::Owned(bytes)
            }
        })
    }

    fn of(self, bytes: &[u8]) -> u32 {
        match self {
            Self::Adler32 => libdeflater::adler32(bytes),
            Self::Crc32 => libdeflater::crc32(bytes),
            Self::Crc32c => crc32c::crc32c(bytes),
            // numcodecs has HDF5's variant.
            Self::Fletcher32 => hdf5_reader::checksum::fletcher32(bytes),
        }
    }
}
