//! A scale and an offset for each column, fitted by Diffusion Policy's rules.

use super::Moments;
use crate::error::{Error, Result, require};

#[derive(Clone, Copy, Debug)]
pub struct AffineFit {
    /// The range to map each column's extremes to. Absent: scale to a standard deviation of 1.
    pub limits: Option<[f64; 2]>,
    /// A column whose spread is below this is not scaled.
    pub least_spread: f64,
    pub with_offset: bool,
}

impl AffineFit {
    /// The scale and offset of each of the `width` columns of `values`.
    pub fn fit(&self, values: &[f32], width: usize) -> Result<Vec<[f32; 2]>> {
        if let Some([low, high]) = self.limits {
            require!(low < high, "output_max must be above output_min");
            require!(self.with_offset || (low < 0.0 && 0.0 < high), "without an offset, the output range must span 0");
        }
        require!(width > 0 && !values.is_empty(), "there are no values to fit");
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let row = at / width;
            let column = at % width;
            return Err(Error::Data(format!("row {row}, column {column} is not a finite float32; mend or drop it")));
        }
        let mut columns = vec![Moments::EMPTY; width];
        for row in values.chunks_exact(width) {
            for (column, x) in columns.iter_mut().zip(row.iter().map(|&x| f64::from(x))) {
                column.merge(&Moments { count: 1.0, min: x, max: x, mean: x, squares: 0.0 });
            }
        }
        Ok(columns.iter().map(|column| self.of_column(column).map(|value| value as f32)).collect())
    }

    fn of_column(&self, &Moments { count, min, max, mean, squares }: &Moments) -> [f64; 2] {
        let is_flat = |spread: f64| spread < self.least_spread || spread == 0.0;
        match self.limits {
            Some([low, high]) if self.with_offset && is_flat(max - min) => [1.0, (low + high) / 2.0 - min],
            Some([low, high]) if self.with_offset => {
                let scale = (high - low) / (max - min);
                [scale, low - scale * min]
            }
            Some([low, high]) => {
                let reach = max.abs().max(min.abs());
                [if is_flat(reach) { 1.0 } else { high.min(-low) / reach }, 0.0]
            }
            None => {
                let deviation = libm::sqrt(squares / (count - 1.0).max(1.0));
                let scale = if is_flat(deviation) { 1.0 } else { 1.0 / deviation };
                [scale, if self.with_offset { -mean * scale } else { 0.0 }]
            }
        }
    }
}
