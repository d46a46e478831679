//! Annex F: the forward 9/7 wavelet transform, by lifting.

/// A prediction of the odd samples, then an update of the even ones.
const LIFTS: [(f32, f32); 2] = [(-1.586_134_3, -0.052_980_118), (0.882_911_1, 0.443_506_87)];
const SCALE: f32 = 1.230_174_1;

/// By level, the squared norms of the synthesis filters along one axis: low-pass, then high-pass.
const ENERGIES: [[f32; 2]; 6] = [
    [1.0, 1.0],
    [1.965_907, 0.520_218],
    [4.122_41, 0.967_216],
    [8.416_744, 2.079_256],
    [16.935_572, 4.300_482],
    [33.924_927, 8.686_724],
];

pub(super) struct Band {
    pub values: Vec<f32>,
    pub width: usize,
    /// Whether it went through the high-pass filter along x, and along y.
    pub high: [bool; 2],
    /// The size of the error in the component that an error of 1 in a value causes.
    pub norm: f32,
}

/// Gives the bands in the codestream's order: the lowest, then three for each level from the coarsest on.
pub(super) fn analyse(mut plane: Vec<f32>, mut width: usize, levels: usize) -> Vec<Band> {
    let band = |values, width, level: usize, high: [bool; 2]| {
        let [along_x, along_y] = high.map(|high| ENERGIES[level][usize::from(high)]);
        Band { values, width, high, norm: (along_x * along_y).sqrt() }
    };
    let mut bands = Vec::new();
    for level in 1..=levels {
        let [[lowest, across], [down, diagonal]] = split_rows(&plane, width).map(|half| split_columns(&half, width));
        let low_width = width.div_ceil(2);
        let high_width = width / 2;
        bands.push(band(diagonal, high_width, level, [true, true]));
        bands.push(band(down, low_width, level, [false, true]));
        bands.push(band(across, high_width, level, [true, false]));
        plane = lowest;
        width = low_width;
    }
    bands.push(band(plane, width, levels, [false, false]));
    bands.reverse();
    bands
}

fn split_rows(plane: &[f32], width: usize) -> [Vec<f32>; 2] {
    let [mut low, mut high] =
        [0, 1].map(|first| plane.chunks(width).skip(first).step_by(2).collect::<Vec<_>>().concat());
    lift(&mut low, &mut high, width);
    [low, high]
}

fn split_columns(plane: &[f32], width: usize) -> [Vec<f32>; 2] {
    let [mut low, mut high] = [(); 2].map(|()| Vec::with_capacity(plane.len() / width * width.div_ceil(2)));
    for row in plane.chunks(width) {
        let (pairs, last) = row.as_chunks::<2>();
        let starts = [low.len(), high.len()];
        low.extend(pairs.iter().map(|pair| pair[0]));
        low.extend(last);
        high.extend(pairs.iter().map(|pair| pair[1]));
        lift(&mut low[starts[0]..], &mut high[starts[1]..], 1);
    }
    [low, high]
}

/// Filters the even and the odd samples of a signal, mirrored at its ends. A sample is `unit` values.
fn lift(even: &mut [f32], odd: &mut [f32], unit: usize) {
    let add = |target: &mut [f32], weight: f32, before: &[f32], after: &[f32]| {
        target
            .iter_mut()
            .zip(before)
            .zip(after)
            .for_each(|((value, before), after)| *value += weight * (before + after));
    };
    let last_even = even.len() - unit;
    let last_odd = odd.len() - unit;
    for (predict, update) in LIFTS {
        add(odd, predict, even, &even[unit..]);
        add(&mut odd[last_even..], predict, &even[last_even..], &even[last_even..]);
        add(&mut even[..unit], update, odd, odd);
        add(&mut even[unit..], update, odd, &odd[unit..]);
        add(&mut even[odd.len()..], update, &odd[last_odd..], &odd[last_odd..]);
    }
    even.iter_mut().for_each(|value| *value *= 1.0 / SCALE);
    odd.iter_mut().for_each(|value| *value *= SCALE);
}
