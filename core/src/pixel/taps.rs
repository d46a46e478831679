//! The weights that take one axis of a picture to another length.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::options::ResizeFilter;

pub(super) const WEIGHT_BITS: i32 = 14;
/// Both axes of luma and chroma, for three sizes of camera.
const REMEMBERED: usize = 12;

thread_local! {
    static RECENT: RefCell<Vec<(Axis, ResizeFilter, Rc<Taps>)>> = const { RefCell::new(Vec::new()) };
}

/// One axis of a resize: `extent` stored pixels are stretched to `resized`, of which `len` from
/// `offset` on are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub stored: usize,
    /// Below `stored` for the subsampled chroma of an odd-sized frame, whose last pixel overhangs.
    pub extent: f64,
    /// The axis has been mirrored, so the pixel that overhangs is its first.
    pub is_mirrored: bool,
    pub resized: usize,
    pub offset: usize,
    pub len: usize,
}

impl Axis {
    pub fn stretch(stored: usize, len: usize) -> Self {
        Self { stored, extent: stored as f64, is_mirrored: false, resized: len, offset: 0, len }
    }

    pub fn changes_nothing(&self) -> bool {
        self.extent == self.resized as f64 && self.len == self.stored && self.offset == 0
    }
}

/// For each output pixel, its first input and the fixed-point weights of the inputs from there.
pub(super) struct Taps {
    /// The first input, and where the output's weights end in `weights`.
    outputs: Vec<(usize, usize)>,
    weights: Vec<i16>,
}

impl Taps {
    /// [`Self::new`], made once for a run of pictures of one size.
    pub fn shared(axis: Axis, filter: ResizeFilter) -> Rc<Self> {
        RECENT.with_borrow_mut(|recent| {
            if let Some((.., taps)) = recent.iter().find(|known| (known.0, known.1) == (axis, filter)) {
                return taps.clone();
            }
            recent.truncate(REMEMBERED - 1);
            recent.insert(0, (axis, filter, Rc::new(Self::new(axis, filter))));
            recent[0].2.clone()
        })
    }

    pub fn new(axis: Axis, filter: ResizeFilter) -> Self {
        let scale = axis.extent / axis.resized as f64;
        // Widening the filter by the scale is what keeps a shrunken picture from aliasing.
        let spread = scale.max(1.0);
        let filter = if filter == ResizeFilter::Area && scale < 1.0 { ResizeFilter::Bilinear } else { filter };
        let reach = match filter {
            ResizeFilter::Nearest => 0.0,
            ResizeFilter::Area => scale / 2.0,
            ResizeFilter::Bilinear => spread - 0.5,
            ResizeFilter::Bicubic => 2.0 * spread - 0.5,
        };
        let weight = |distance: f64| match filter {
            ResizeFilter::Nearest => 1.0,
            ResizeFilter::Area => ((distance + 0.5).min(reach) - (distance - 0.5).max(-reach)).max(0.0),
            ResizeFilter::Bilinear => (1.0 - distance.abs() / spread).max(0.0),
            ResizeFilter::Bicubic => keys_cubic(distance.abs() / spread),
        };

        let mut taps = Self { outputs: Vec::with_capacity(axis.len), weights: Vec::new() };
        let mut exact = Vec::new();
        let origin = if axis.is_mirrored { axis.stored as f64 - axis.extent } else { 0.0 };
        for output in axis.offset..axis.offset + axis.len {
            let centre = origin + (output as f64 + 0.5) * scale;
            let first = ((centre - reach) as usize).min(axis.stored - 1);
            let end = (libm::ceil(centre + reach) as usize).clamp(first + 1, axis.stored);
            exact.clear();
            exact.extend((first..end).map(|input| weight(input as f64 + 0.5 - centre)));
            taps.push(first, &exact);
        }
        taps
    }

    fn push(&mut self, first: usize, exact: &[f64]) {
        self.weights.extend(fixed_weights(exact));
        self.outputs.push((first, self.weights.len()));
    }

    /// Keeps the weights of `inputs` alone, and the outputs that have any. Also returns the first of those.
    pub fn within(&self, inputs: Range<usize>) -> (usize, Self) {
        let mut skipped = 0;
        let mut kept = Self { outputs: Vec::new(), weights: Vec::new() };
        for output in 0..self.len() {
            let (first, weights) = self.of(output);
            let start = first.max(inputs.start);
            let end = (first + weights.len()).min(inputs.end);
            if start < end {
                kept.weights.extend(&weights[start - first..end - first]);
                kept.outputs.push((start - inputs.start, kept.weights.len()));
            } else if kept.outputs.is_empty() {
                skipped += 1;
            }
        }
        (skipped, kept)
    }

    pub fn len(&self) -> usize {
        self.outputs.len()
    }

    #[inline(always)]
    pub fn of(&self, output: usize) -> (usize, &[i16]) {
        let start = if output == 0 { 0 } else { self.outputs[output - 1].1 };
        let (first, end) = self.outputs[output];
        (first, &self.weights[start..end])
    }
}

/// Rounds the running sum, so that the weights add up to exactly one and flat areas stay flat.
pub(super) fn fixed_weights(exact: &[f64]) -> impl Iterator<Item = i16> {
    let unit = f64::from(1 << WEIGHT_BITS) / exact.iter().sum::<f64>();
    let mut sum = 0.0;
    let mut rounded = 0;
    exact.iter().map(move |weight| {
        sum += weight;
        // The bias keeps the cast, which truncates, rounding to nearest below zero too.
        let reached = (sum * unit + 65_536.5) as i32 - 65_536;
        (reached - std::mem::replace(&mut rounded, reached)) as i16
    })
}

/// With a = -0.5, as in Pillow.
fn keys_cubic(x: f64) -> f64 {
    match x {
        ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        1.0..2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}
