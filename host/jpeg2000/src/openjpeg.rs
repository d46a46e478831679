//! Decoding, and lossless encoding, through OpenJPEG in memory.

// No safe wrapper of OpenJPEG exposes the encoder's settings.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::{Cursor, Read, Write};
use std::{mem, ptr, slice};

use openjpeg_sys as opj;

use super::codestream::JP2_SIGNATURE;
use super::{Picture, levels_for};

const STREAM_BUFFER_BYTES: usize = 64 << 10;

type Memory = Cursor<Vec<u8>>;

/// Owns whichever of OpenJPEG's objects have been made so far.
struct Job {
    codec: *mut opj::opj_codec_t,
    stream: *mut opj::opj_stream_t,
    image: *mut opj::opj_image_t,
    /// From a `Box`. The stream's callbacks reach it through this pointer.
    memory: *mut Memory,
}

impl Job {
    fn new(codec: *mut opj::opj_codec_t, bytes: Vec<u8>, reading: bool) -> Result<Self, String> {
        let length = bytes.len() as u64;
        let memory = Box::into_raw(Box::new(Cursor::new(bytes)));
        // SAFETY: this only allocates.
        let stream = unsafe { opj::opj_stream_create(STREAM_BUFFER_BYTES, reading.into()) };
        let job = Self { codec, stream, image: ptr::null_mut(), memory };
        if codec.is_null() || stream.is_null() {
            return Err("OpenJPEG could not start".into());
        }
        // SAFETY: the stream exists, and `memory` outlives it.
        unsafe {
            opj::opj_stream_set_user_data(stream, memory.cast(), None);
            opj::opj_stream_set_user_data_length(stream, length);
            opj::opj_stream_set_read_function(stream, Some(read));
            opj::opj_stream_set_write_function(stream, Some(write));
            opj::opj_stream_set_skip_function(stream, Some(skip));
            opj::opj_stream_set_seek_function(stream, Some(seek));
        }
        Ok(job)
    }

    fn components(&self) -> &[opj::opj_image_comp_t] {
        // SAFETY: an image has `numcomps` components, and lives as long as `self`.
        unsafe { self.image.as_ref().map_or(&[], |image| slice::from_raw_parts(image.comps, image.numcomps as usize)) }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // SAFETY: each is ours or null, which these accept. The stream goes before its memory.
        unsafe {
            opj::opj_destroy_codec(self.codec);
            opj::opj_stream_destroy(self.stream);
            opj::opj_image_destroy(self.image);
            drop(Box::from_raw(self.memory));
        }
    }
}

unsafe extern "C" fn read(buffer: *mut c_void, count: usize, memory: *mut c_void) -> usize {
    // SAFETY: OpenJPEG passes a buffer of `count` bytes, and the job's memory.
    let read = unsafe { (*memory.cast::<Memory>()).read(slice::from_raw_parts_mut(buffer.cast(), count)) };
    read.ok().filter(|&count| count > 0).unwrap_or(usize::MAX)
}

unsafe extern "C" fn write(buffer: *mut c_void, count: usize, memory: *mut c_void) -> usize {
    // SAFETY: as in `read`.
    unsafe { (*memory.cast::<Memory>()).write(slice::from_raw_parts(buffer.cast(), count)) }.unwrap_or(usize::MAX)
}

unsafe extern "C" fn skip(step: i64, memory: *mut c_void) -> i64 {
    // SAFETY: OpenJPEG passes the job's memory.
    let memory = unsafe { &mut *memory.cast::<Memory>() };
    memory.set_position(memory.position().saturating_add_signed(step));
    step
}

unsafe extern "C" fn seek(position: i64, memory: *mut c_void) -> i32 {
    // SAFETY: OpenJPEG passes the job's memory.
    unsafe { (*memory.cast::<Memory>()).set_position(position as u64) };
    1
}

/// Decodes a JP2 file or a bare codestream to whole pixels, which must come to `bytes`.
pub fn decode(stored: &[u8], bytes: usize) -> Result<Vec<u8>, String> {
    let format = if stored.starts_with(JP2_SIGNATURE) {
        opj::CODEC_FORMAT::OPJ_CODEC_JP2
    } else {
        opj::CODEC_FORMAT::OPJ_CODEC_J2K
    };
    // SAFETY: this only allocates.
    let mut job = Job::new(unsafe { opj::opj_create_decompress(format) }, stored.into(), true)?;
    // SAFETY: the codec and stream exist, and the parameters are plain data that OpenJPEG fills in.
    let has_header = unsafe {
        let mut parameters = mem::zeroed();
        opj::opj_set_default_decoder_parameters(&mut parameters);
        opj::opj_setup_decoder(job.codec, &mut parameters) != 0
            && opj::opj_read_header(job.stream, job.codec, &mut job.image) != 0
    };
    // Height, width and bytes a sample, if the components are alike and make up the chunk.
    let layout = |components: &[opj::opj_image_comp_t]| {
        let of = |part: &opj::opj_image_comp_t| (part.h as usize * part.w as usize, part.prec.div_ceil(8) as usize);
        let (pixels, sample_bytes) = of(components.first()?);
        let fits = pixels.checked_mul(sample_bytes * components.len()) == Some(bytes) && sample_bytes <= 2;
        (fits && components.iter().all(|part| of(part) == (pixels, sample_bytes))).then_some((pixels, sample_bytes))
    };
    if !has_header || layout(job.components()).is_none() {
        return Err("it is not a JPEG 2000 picture of the chunk's size".into());
    }
    // SAFETY: the header has been read into the image.
    let decoded = unsafe {
        opj::opj_decode(job.codec, job.stream, job.image) != 0 && opj::opj_end_decompress(job.codec, job.stream) != 0
    };
    let components = job.components();
    let usable = decoded && components.iter().all(|part| !part.data.is_null());
    let (pixels, sample_bytes) = layout(components).filter(|_| usable).ok_or("the JPEG 2000 stream is damaged")?;

    let mut out = vec![0; bytes];
    for (channel, part) in components.iter().enumerate() {
        // SAFETY: a decoded component has one sample for each of its pixels.
        let samples = unsafe { slice::from_raw_parts(part.data, pixels) };
        for (pixel, sample) in out.chunks_exact_mut(bytes / pixels).zip(samples) {
            pixel[channel * sample_bytes] = *sample as u8;
            if sample_bytes == 2 {
                pixel[channel * 2 + 1] = (sample >> 8) as u8;
            }
        }
    }
    Ok(out)
}

pub(super) fn encode_lossless(picture: &Picture) -> Result<Vec<u8>, String> {
    let [height, width, channels] = picture.size;
    let sample_bytes = picture.sample_bytes;
    let bits = 8 * sample_bytes as u32;
    let part =
        opj::opj_image_cmptparm_t { dx: 1, dy: 1, w: width, h: height, x0: 0, y0: 0, prec: bits, bpp: bits, sgnd: 0 };
    let colours = if channels < 3 { opj::COLOR_SPACE::OPJ_CLRSPC_GRAY } else { opj::COLOR_SPACE::OPJ_CLRSPC_SRGB };
    // SAFETY: this only allocates.
    let mut job = Job::new(unsafe { opj::opj_create_compress(opj::CODEC_FORMAT::OPJ_CODEC_JP2) }, Vec::new(), false)?;
    // SAFETY: there is one description for each channel.
    job.image = unsafe { opj::opj_image_create(channels, [part; 4].as_mut_ptr(), colours) };
    // SAFETY: the image is null or ours.
    let image = unsafe { job.image.as_mut() }.ok_or("OpenJPEG could not start")?;
    image.x1 = width;
    image.y1 = height;
    for (channel, part) in job.components().iter().enumerate() {
        // SAFETY: a new component has room for one sample for each of its pixels.
        let samples = unsafe { slice::from_raw_parts_mut(part.data, height as usize * width as usize) };
        for (sample, pixel) in samples.iter_mut().zip(picture.bytes.chunks_exact(channels as usize * sample_bytes)) {
            let high = if sample_bytes == 2 { pixel[channel * 2 + 1] } else { 0 };
            *sample = u16::from_le_bytes([pixel[channel * sample_bytes], high]).into();
        }
    }

    // SAFETY: the codec, stream and image exist, and the parameters are plain data that OpenJPEG fills in.
    unsafe {
        let mut parameters: opj::opj_cparameters_t = mem::zeroed();
        opj::opj_set_default_encoder_parameters(&mut parameters);
        parameters.numresolution = levels_for(height, width) as i32 + 1;
        parameters.tcp_numlayers = 1;
        parameters.tcp_mct = (channels >= 3).into();
        parameters.cp_disto_alloc = 1;
        let written = opj::opj_setup_encoder(job.codec, &mut parameters, job.image) != 0
            && opj::opj_start_compress(job.codec, job.image, job.stream) != 0
            && opj::opj_encode(job.codec, job.stream) != 0
            && opj::opj_end_compress(job.codec, job.stream) != 0;
        if written { Ok(mem::take((*job.memory).get_mut())) } else { Err("OpenJPEG refused the picture".into()) }
    }
}
