//! Locations and bytes, on disk or in object storage.
//!
//! A [`Location`] carries the connection that reaches it, so nothing above this layer knows where a file is. A call
//! that looks for something says that it is absent in its `Ok`. A failure of the storage itself is an
//! [outage](crate::Error::is_outage), which no caller may take for absence or damage.

mod absence;
mod cache_file;
mod coding;
mod connection;
mod cutoff;
mod disk_cache;
mod downloads;
mod file;
mod gcs;
mod hub;
mod kept;
mod listing;
mod local;
mod location;
mod message;
mod netrc;
mod network;
mod reader;
mod refusal;
mod remote;
mod s3;
mod settings;
mod snapshot;
mod stage;
mod stale;
mod stamp;
mod text;
mod transport;

pub(crate) use self::cache_file::CacheFile;
pub(crate) use self::disk_cache::{DatasetCache, DiskCache, Inventory, Shelf, ShelfSummary, Slot, Tag};
pub use self::downloads::Extent;
pub(crate) use self::downloads::{DOWNLOAD_BYTES, download};
pub(crate) use self::file::{File, Handle, MAX_WHOLE_BYTES};
pub(crate) use self::kept::KeptFile;
pub use self::local::write_atomically;
pub(crate) use self::local::{destination, require_writable};
pub use self::location::Location;
pub(crate) use self::location::{Storage, is_relative};
pub(crate) use self::reader::Reader;
pub(crate) use self::stage::{IfBusy, Stage};
pub(crate) use self::text::{MAX_TEXT_BYTES, decode_text, parse_json, refuse_lfs_pointer};

pub(crate) fn sha256(bytes: &[u8]) -> String {
    epifeed_core::hex(&<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// For people to read.
pub(crate) fn describe_bytes(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}
