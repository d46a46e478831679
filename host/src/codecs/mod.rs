//! Bytes to frames and arrays. A codec knows nothing of datasets.

pub(crate) mod compression;
pub(crate) mod grid;
pub(crate) mod image;
pub(crate) mod jpeg_xl;
pub(crate) mod lzma;
pub(crate) mod npz;
mod pickle;
pub(crate) mod torch;
pub(crate) mod video;
