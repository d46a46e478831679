//! Annex E: the bands' step sizes, and the search for those that meet a PSNR.

use super::wavelet::Band;

pub(super) const GUARD_BITS: u32 = 2;

/// In levels of the picture, as in OpenJPEG. The decoder rounds to whole levels, so a finer step gains little.
const FINEST_STEP: f32 = 1.0;
/// The search covers a factor of 16, and ends within 1.1% of the best step.
const SEARCH_SPAN: f32 = 16.0;
const SEARCH_ROUNDS: usize = 8;
/// The bands' errors are not quite independent, so the search aims 0.2 dB high.
const MARGIN: f64 = 0.955;
/// Adding this rounds a number below 2^22 to a whole one, in instructions that every processor vectorises.
const ROUNDER: f32 = 12_582_912.0;

/// A band's step size, as the codestream holds it.
#[derive(Clone, Copy)]
pub(super) struct Step {
    inverse: f32,
    pub exponent: u32,
    pub mantissa: u32,
}

impl Step {
    /// The step that causes the same error in this band as `base` would in the picture's own samples.
    pub fn new(base: f32, band: &Band, bits: u32) -> Self {
        // The format has 11 bits of mantissa, and f32 has 23.
        let cut = (base / band.norm).to_bits() >> 12;
        let range_bits = bits + u32::from(band.high[0]) + u32::from(band.high[1]);
        Self {
            inverse: 1.0 / f32::from_bits(cut << 12),
            exponent: range_bits + 127 - (cut >> 11),
            mantissa: cut & 0x7ff,
        }
    }

    /// How many bit planes the decoder expects a value to have at most.
    pub fn planes(self) -> u32 {
        GUARD_BITS + self.exponent - 1
    }
}

/// A value's magnitude, quantised. At the border of two steps it may be either.
pub(super) fn whole_steps(value: f32, step: Step) -> u32 {
    (value.abs() * step.inverse - 0.5 + ROUNDER).to_bits() - ROUNDER.to_bits()
}

/// Each component comes with the weight of its squared error.
pub(super) fn coarsest_step(components: &[(&[Band], f32)], bits: u32, psnr: f32) -> f32 {
    let peak = ((1 << bits) - 1) as f32;
    let allowed = peak * peak / libm::powf(10.0, psnr / 10.0);
    let bands = || components.iter().flat_map(|&(bands, weight)| bands.iter().map(move |band| (band, weight)));
    let samples: usize = bands().map(|(band, _)| band.values.len()).sum();
    let mean_error = |step: f32| {
        let error = |band| squared_error(band, Step::new(step, band, bits));
        bands().map(|(band, weight)| f64::from(weight) * error(band)).sum::<f64>() / samples as f64
    };
    // OpenJPEG leaves the finest step's error out of its PSNR, and a `level` must mean the same here as there.
    let most_error = MARGIN * (f64::from(allowed) + mean_error(FINEST_STEP));

    // No value is off by more than a step, and no weight is 4, so the search starts from a step that fits.
    // Beyond half the range, the exponent could not be written.
    let mut fine = (allowed.sqrt() / 2.0).clamp(FINEST_STEP, peak / 2.0);
    let mut coarse = (fine * SEARCH_SPAN).min(peak / 2.0);
    for _ in 0..SEARCH_ROUNDS {
        let middle = (fine * coarse).sqrt();
        *(if mean_error(middle) <= most_error { &mut fine } else { &mut coarse }) = middle;
    }
    fine
}

/// What the band adds to its component's. The decoder gives 0 below one step, or else a step's middle.
fn squared_error(band: &Band, step: Step) -> f64 {
    let error = |value: f32| {
        let steps = value.abs() * step.inverse;
        let above_middle = steps - 0.5;
        let off = if steps < 1.0 { steps } else { above_middle - (above_middle + ROUNDER - ROUNDER) };
        off * off
    };
    // A long sum in f32 would lose its small terms.
    let sum_of_run = |run: &[f32]| {
        let (groups, rest) = run.as_chunks::<8>();
        let mut lanes = [0.0; 8];
        for group in groups {
            lanes = std::array::from_fn(|lane| lanes[lane] + error(group[lane]));
        }
        f64::from(lanes.into_iter().chain(rest.iter().copied().map(error)).sum::<f32>())
    };
    band.values.chunks(4096).map(sum_of_run).sum::<f64>() * f64::from(band.norm / step.inverse).powi(2)
}
