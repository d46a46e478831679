//! Depth cameras, whose pictures become float32 millimetres.
//!
//! They are stored as picture files or as 12-bit video. Depth in a column of numbers keeps its stored values.

use epifeed_core::Dtype;
use epifeed_core::pixel::{Encoding, Frame};
use serde_json::Value;

use super::info::setting;
use crate::codecs::image::Image;
use crate::{Error, ErrorKind, Result};

const LARGEST_CODE: u16 = 4095;

fn image(millimetres: impl Iterator<Item = f32>, height: u32, width: u32) -> Image<'static> {
    Image { bytes: millimetres.flat_map(f32::to_le_bytes).collect(), dtype: Dtype::Float32, size: [height, width, 1] }
}

/// Millimetres to a stored unit.
#[derive(Clone, Copy)]
pub(super) struct DepthUnit(pub f32);

impl DepthUnit {
    pub fn new(feature: &Value) -> Self {
        Self(if setting(feature, "depth_unit") == "m" { 1000.0 } else { 1.0 })
    }

    pub fn apply(self, stored: &Image) -> std::result::Result<Image<'static>, String> {
        let [height, width, 1] = stored.size else {
            return Err("a depth picture must have one channel".into());
        };
        let mut values = Vec::new();
        stored.dtype.decode(&stored.bytes, &mut values);
        Ok(image(values.into_iter().map(|value| value as f32 * self.0), height, width))
    }
}

/// The millimetres that each 12-bit code of a depth video stands for.
pub(super) struct DepthCodes {
    millimetres: Vec<f32>,
    /// All that decides them, for the disk cache.
    pub settings: String,
}

impl DepthCodes {
    /// The scale and offset are in `f64` and the rest in `f32`, as in LeRobot.
    pub fn new(feature: &Value) -> Self {
        let [low, high, shift] = [("depth_min", 0.01), ("depth_max", 10.0), ("shift", 3.5)]
            .map(|(key, default)| setting(feature, key).as_f64().unwrap_or(default));
        let logarithmic = setting(feature, "use_log") != false;
        let [offset, top] = [low, high].map(|metres| if logarithmic { libm::log(metres + shift) } else { metres });
        let scale = ((top - offset) / f64::from(LARGEST_CODE)) as f32;
        let millimetres = (0..=LARGEST_CODE).map(|code| {
            let linear = f32::from(code) * scale + offset as f32;
            let metres = if logarithmic { libm::expf(linear) - shift as f32 } else { linear };
            (metres.max(low as f32).min(high as f32) * 1000.0).round_ties_even().clamp(0.0, 65_535.0)
        });
        Self { millimetres: millimetres.collect(), settings: format!("{low} {high} {shift} {logarithmic}") }
    }

    pub fn apply(&self, frame: &Frame) -> Result<Image<'static>> {
        let (Encoding::Gray { bits: 12, .. } | Encoding::Yuv { bits: 12, .. }) = frame.format.encoding else {
            let error = Error::new(ErrorKind::Data, "the video is declared as depth, but does not hold 12-bit codes");
            return Err(error.with_remedy("encode it as gray12le, or set is_depth_map to false"));
        };
        let height = frame.format.height;
        let width = frame.format.width;
        let plane = frame.planes[0];
        let codes = plane.bytes.chunks(plane.stride).flat_map(|row| &row.as_chunks().0[..width as usize]);
        Ok(image(
            codes.map(|&code| self.millimetres[usize::from(u16::from_le_bytes(code).min(LARGEST_CODE))]),
            height,
            width,
        ))
    }
}
