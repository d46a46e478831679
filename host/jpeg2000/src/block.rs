//! Annex D: quantises a band, and codes its blocks a bit plane at a time.
//!
//! A block is scanned in stripes of four rows, column by column. A value is significant once its first 1 is coded.

use std::ops::Range;

use super::arithmetic::{CONTEXTS, Decision, Encoder};
use super::quantiser::{Step, whole_steps};
use super::wavelet::Band;

pub(super) const BLOCK_SIDE: usize = 64;
/// Columns in a stripe, with a border on each side.
const STRIDE: usize = BLOCK_SIDE + 2;
/// In one plane: a bit and a sign for each value, and the runs.
const MOST_DECISIONS: usize = 3 * BLOCK_SIDE * BLOCK_SIDE;

const FIRST_SIGN_CONTEXT: u8 = 9;
const FIRST_REFINEMENT_CONTEXT: u8 = 14;
const RUN_CONTEXT: u8 = 17;
const UNIFORM_CONTEXT: u8 = 18;
/// Table D.7.
const FIRST_STATES: [u8; CONTEXTS] = [4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 46];

/// In a window of 3x3 bits, the value itself.
const CENTRE: u32 = 1 << 4;
const CENTRES: u32 = CENTRE * 0b001_001_001_001;
/// For bands that were low-passed along x, high-passed along x alone, and high-passed along both axes.
static ZERO_CONTEXTS: [[u8; 512]; 3] =
    [zero_contexts([false, false]), zero_contexts([true, false]), zero_contexts([true, true])];

pub(super) struct CodedBlock {
    pub planes: u32,
    pub bytes: Vec<u8>,
}

pub(super) struct CodedBand {
    /// Row by row.
    pub blocks: Vec<CodedBlock>,
    pub blocks_across: usize,
    pub most_planes: u32,
}

/// Four values of a stripe, one above another.
#[derive(Clone, Copy, Default)]
struct Column {
    magnitudes: [u32; 4],
    negative: [bool; 4],
    /// 1 or -1 for a significant value.
    signs: [i8; 4],
    /// Which are significant of these and their neighbours: 6 rows of 3 bits, from the top left.
    significant: u32,
    /// In the same places, those that this plane's first pass has coded.
    coded: u32,
}

pub(super) fn code_band(band: &Band, step: Step) -> CodedBand {
    let contexts = &ZERO_CONTEXTS[if band.high[0] { 1 + usize::from(band.high[1]) } else { 0 }];
    let mut columns = Vec::new();
    let mut decisions = [Decision::default(); MOST_DECISIONS];
    let mut blocks = Vec::new();
    for rows in band.values.chunks(BLOCK_SIDE * band.width) {
        for left in (0..band.width).step_by(BLOCK_SIDE) {
            let height = rows.len() / band.width;
            let width = BLOCK_SIDE.min(band.width - left);
            let rows = || rows.chunks(band.width).map(|row| &row[left..][..width]);
            let all_bits = rows().flatten().fold(0, |bits, &value| bits | whole_steps(value, step));
            let planes = u32::BITS - all_bits.leading_zeros();
            let mut encoder = Encoder::new(FIRST_STATES);
            if planes > 0 {
                load(&mut columns, rows(), step);
            }
            for plane in (0..planes).rev() {
                let passes = Passes { columns: &mut columns, contexts, plane, decisions: &mut decisions, count: 0 };
                let count = passes.run(height, width);
                encoder.put(&decisions[..count]);
            }
            blocks.push(CodedBlock { planes, bytes: if planes > 0 { encoder.finish() } else { Vec::new() } });
        }
    }
    CodedBand { blocks, blocks_across: band.width.div_ceil(BLOCK_SIDE), most_planes: step.planes() }
}

/// Puts a block inside a border of empty columns.
fn load<'a>(columns: &mut Vec<Column>, rows: impl ExactSizeIterator<Item = &'a [f32]>, step: Step) {
    columns.clear();
    columns.resize((rows.len().div_ceil(4) + 2) * STRIDE, Column::default());
    for (y, row) in rows.enumerate() {
        for (column, &value) in columns[(y / 4 + 1) * STRIDE + 1..].iter_mut().zip(row) {
            column.magnitudes[y % 4] = whole_steps(value, step);
            column.negative[y % 4] = value < 0.0;
        }
    }
}

/// Lists the decisions of one bit plane. Coding them apart keeps both loops nearly free of branches.
struct Passes<'a> {
    columns: &'a mut [Column],
    contexts: &'static [u8; 512],
    plane: u32,
    decisions: &'a mut [Decision; MOST_DECISIONS],
    count: usize,
}

impl Passes<'_> {
    /// Returns the number of decisions. In a block's first plane only the last pass has any.
    fn run(mut self, height: usize, width: usize) -> usize {
        self.scan(height, width, Self::propagate);
        self.scan(height, width, |passes, at, _| passes.refine(at));
        self.scan(height, width, Self::clean_up);
        self.count
    }

    /// Gives `pass` each column's place, and its number of rows.
    #[inline(always)]
    fn scan(&mut self, height: usize, width: usize, pass: impl Fn(&mut Self, usize, usize)) {
        for stripe in 0..height.div_ceil(4) {
            let first = (stripe + 1) * STRIDE + 1;
            let rows = (height - 4 * stripe).min(4);
            for at in first..first + width {
                pass(self, at, rows);
            }
        }
    }

    #[inline(always)]
    fn put_if(&mut self, wanted: bool, context: u8, bit: bool) {
        self.decisions[self.count] = Decision::new(context, bit);
        self.count += usize::from(wanted);
    }

    /// The first pass: values that are not significant, but have a neighbour that is.
    #[inline(always)]
    fn propagate(&mut self, at: usize, rows: usize) {
        let significant = self.columns[at].significant;
        if significant != 0 && significant & CENTRES != CENTRES {
            self.columns[at].coded = self.put_significance(at, 0..rows, |_, window| window != 0);
        }
    }

    /// The second pass: values that became significant in an earlier plane.
    #[inline(always)]
    fn refine(&mut self, at: usize) {
        let Column { magnitudes, significant, .. } = self.columns[at];
        if significant & CENTRES != 0 {
            for (row, known) in magnitudes.map(|magnitude| magnitude >> self.plane).into_iter().enumerate() {
                let context = (2 * u8::from(known > 3)).max(u8::from(window(significant, row) != CENTRE));
                self.put_if(known > 1, FIRST_REFINEMENT_CONTEXT + context, known & 1 == 1);
            }
        }
    }

    /// The last pass: all the rest. A whole column with nothing significant near it is coded as a run.
    #[inline(always)]
    fn clean_up(&mut self, at: usize, rows: usize) {
        let Column { magnitudes, significant, coded, .. } = self.columns[at];
        let mut next = 0;
        if rows == 4 && significant == 0 {
            let has_one = magnitudes.iter().fold(0, |bits, magnitude| bits | magnitude) >> self.plane != 0;
            self.put_if(true, RUN_CONTEXT, has_one);
            if !has_one {
                return;
            }
            let row = magnitudes.iter().take_while(|&magnitude| magnitude >> self.plane == 0).count();
            self.put_if(true, UNIFORM_CONTEXT, row & 2 != 0);
            self.put_if(true, UNIFORM_CONTEXT, row & 1 != 0);
            self.put_sign(at, row);
            next = row + 1;
        }
        self.columns[at].coded = 0;
        if (significant | coded) & CENTRES != CENTRES {
            self.put_significance(at, next..rows, |row, _| window(coded, row) & CENTRE == 0);
        }
    }

    /// Codes those of `rows` that are not significant and are `wanted`, given their window. Returns their centres.
    #[inline(always)]
    fn put_significance(&mut self, at: usize, rows: Range<usize>, wanted: impl Fn(usize, u32) -> bool) -> u32 {
        let Column { magnitudes, mut significant, .. } = self.columns[at];
        let mut coded = 0;
        for (row, magnitude) in magnitudes.into_iter().enumerate() {
            let window = window(significant, row);
            let bit = magnitude >> self.plane != 0;
            let is_coded = rows.contains(&row) & (window & CENTRE == 0) & wanted(row, window);
            self.put_if(is_coded, self.contexts[window as usize], bit);
            coded |= (u32::from(is_coded) * CENTRE) << (3 * row);
            if is_coded & bit {
                self.put_sign(at, row);
                significant |= CENTRE << (3 * row);
            }
        }
        coded
    }

    /// Tables D.2 and D.3. Also tells the value's neighbours that it is significant.
    #[inline(always)]
    fn put_sign(&mut self, at: usize, row: usize) {
        let columns = &*self.columns;
        let above = columns[if row == 0 { at - STRIDE } else { at }].signs[(row + 3) % 4];
        let below = columns[if row == 3 { at + STRIDE } else { at }].signs[(row + 1) % 4];
        let lean = 3 * (columns[at - 1].signs[row] + columns[at + 1].signs[row]).signum() + (above + below).signum();
        let negative = columns[at].negative[row];
        self.put_if(true, FIRST_SIGN_CONTEXT + lean.unsigned_abs(), negative != (lean < 0));
        self.columns[at].signs[row] = 1 - 2 * i8::from(negative);

        let mut mark = |at: usize, window_row: usize| {
            for (column, bit) in self.columns[at - 1..at + 2].iter_mut().zip([4, 2, 1]) {
                column.significant |= bit << (3 * window_row);
            }
        };
        mark(at, row + 1);
        match row {
            0 => mark(at - STRIDE, 5),
            3 => mark(at + STRIDE, 0),
            _ => {}
        }
    }
}

/// The 3x3 bits around one of a column's rows.
fn window(bits: u32, row: usize) -> u32 {
    bits >> (3 * row) & 0x1ff
}

/// Table D.1, for each window.
const fn zero_contexts(high: [bool; 2]) -> [u8; 512] {
    let mut contexts = [0; 512];
    let mut window = 0_usize;
    while window < 512 {
        let beside = (window & 0b000_101_000).count_ones();
        let upright = (window & 0b010_000_010).count_ones();
        let diagonal = (window & 0b101_000_101).count_ones();
        let (along, athwart) = if high[0] { (upright, beside) } else { (beside, upright) };
        contexts[window] = match (high, along, athwart, diagonal) {
            ([true, true], _, _, 3..) | ([false, _] | [_, false], 2, _, _) => 8,
            ([true, true], 0, 0, _) => 3 * diagonal,
            ([true, true], _, _, 2) => 7,
            ([true, true], _, _, _) => 3 * diagonal + if along + athwart > 1 { 2 } else { 1 },
            (_, 1, 1.., _) => 7,
            (_, 1, 0, 1..) => 6,
            (_, 1, 0, 0) => 5,
            (_, _, 1.., _) => 2 + athwart,
            (_, _, _, 2..) => 2,
            _ => diagonal,
        } as u8;
        window += 1;
    }
    contexts
}
