//! Bytes to frames and arrays. A codec knows nothing of datasets.
//!
//! A codec refuses a size that it will not decode before it allocates for it. Where a new one goes depends on its kind:
//!
//! - For a kind of picture file, write its decoder, and add its first bytes to `Kind::of` in
//!   `host/src/codecs/image/mod.rs`. Its errors give only the cause, since the format adds the file and the row.
//! - For a zarr compressor of pictures, write a module that decodes and encodes, like `host/src/codecs/jpeg_xl.rs`.
//!   Give it a variant of `PictureCodec`, with its zarr id, in `host/src/formats/zarr/picture_codec.rs`.
//! - For a compressor of bytes, add a variant of `Compression` in `host/src/codecs/compression.rs`, which zarr and HDF5
//!   share. Map its id to that in `Numcodec::new` for zarr, and in `Filter::new` for HDF5.
//! - A video codec needs nothing, if FFmpeg decodes it.
//! - For a video container, add FFmpeg's name for it to `CONTAINERS` in `host/src/codecs/video/ffmpeg/demux.rs`, and
//!   its extension to `EXTENSIONS` in `host/src/codecs/video/mod.rs`.
//! - For a video's pixel format, map it to one of the core's `Encoding`s in `host/src/codecs/video/ffmpeg/picture.rs`.
//!
//! A picture file is decoded to 8-bit RGB, or to its own numbers if it holds depth. A video frame is handed over in its
//! planes, which the core's `prepare` resizes and converts in the same way on every host. Describe a new codec in
//! `docs/reference/formats.md`, and test it in `tests/codecs`.
//!
//! A change that gives other values for the same bytes must raise `PICTURE_REVISION` in `host/src/feed/disk.rs`, so
//! that the disk cache does not serve the old pictures.
//!
//! FFmpeg, OpenJPEG, libjpeg-turbo, Blosc, zstd and libdeflate are C, and run outside the `wasm` engine's sandbox.

pub(crate) mod compression;
pub(crate) mod grid;
pub(crate) mod image;
pub(crate) mod jpeg_xl;
pub(crate) mod lzma;
pub(crate) mod npz;
mod pickle;
pub(crate) mod torch;
pub(crate) mod video;
