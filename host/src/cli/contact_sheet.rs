//! Samples' pictures on one PNG. Each sample is a strip of its fields' time steps.

use epifeed_core::recipe::Layout;
use epifeed_core::{Dtype, Tensor};

use crate::{Error, Result};

const GAP: usize = 4;
const BACKGROUND: u8 = 40;
const MAX_PIXELS: usize = 1 << 28;

/// One field's pictures, as bytes.
struct Pictures {
    levels: Vec<u8>,
    layout: Layout,
    steps: usize,
    height: usize,
    width: usize,
    channels: usize,
}

impl Pictures {
    /// Other types than bytes are stretched from their least value to their greatest.
    fn new(tensor: &Tensor, layout: Layout) -> Self {
        let shape: Vec<usize> = tensor.shape.iter().map(|&side| side as usize).collect();
        let (outer, &[a, b, c]) = shape.split_last_chunk().expect("a picture has three axes");
        let [height, width, channels] = if layout == Layout::Chw { [b, c, a] } else { [a, b, c] };
        let mut levels = tensor.bytes.clone();
        if tensor.dtype != Dtype::Uint8 {
            let mut values = Vec::new();
            tensor.dtype.decode(&levels, &mut values);
            let finite = values.iter().filter(|value| value.is_finite());
            let (low, high) =
                finite.fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
            levels = values.iter().map(|value| ((value - low) / (high - low) * 255.0 + 0.5) as u8).collect();
        }
        Self { levels, layout, steps: outer[1..].iter().product(), height, width, channels }
    }

    fn rgb(&self, picture: usize, y: usize, x: usize) -> [u8; 3] {
        let area = self.height * self.width;
        let pixel = y * self.width + x;
        [0, 1, 2].map(|channel| {
            let channel = if self.channels < 3 { 0 } else { channel };
            let within =
                if self.layout == Layout::Chw { channel * area + pixel } else { pixel * self.channels + channel };
            self.levels[picture * area * self.channels + within]
        })
    }
}

/// Takes at least one field.
pub(super) fn encode(fields: &[(&Tensor, Layout)]) -> Result<Vec<u8>> {
    let samples = fields[0].0.shape[0] as usize;
    let fields: Vec<Pictures> = fields.iter().map(|(tensor, layout)| Pictures::new(tensor, *layout)).collect();
    let strip_width = fields.iter().map(|field| field.steps * (field.width + GAP)).sum::<usize>() + 2 * GAP;
    let strip_height = fields.iter().map(|field| field.height).max().unwrap_or(0) + 3 * GAP;
    // As many strips a row as make the sheet about half again as wide as it is high.
    let across =
        ((1.5 * (samples * strip_height) as f64 / strip_width as f64).sqrt().round() as usize).clamp(1, samples);
    let width = across * strip_width + GAP;
    let height = samples.div_ceil(across) * strip_height + GAP;
    if width * height > MAX_PIXELS {
        return Err(Error::usage(format!("the sheet would be {width}x{height}")).with_remedy("lower --count"));
    }

    let mut sheet = vec![[BACKGROUND; 3]; width * height];
    for sample in 0..samples {
        let top = sample / across * strip_height + 2 * GAP;
        let mut left = sample % across * strip_width + 2 * GAP;
        for (field, step) in fields.iter().flat_map(|field| (0..field.steps).map(move |step| (field, step))) {
            for (y, x) in (0..field.height).flat_map(|y| (0..field.width).map(move |x| (y, x))) {
                sheet[(top + y) * width + left + x] = field.rgb(sample * field.steps + step, y, x);
            }
            left += field.width + GAP;
        }
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(sheet.as_flattened()))
        .map_err(Error::usage)?;
    Ok(file)
}
