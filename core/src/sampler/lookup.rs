use crate::dtype::Dtype;
use crate::normalize::Normalizer;
use crate::pixel::Preparation;
use crate::pixel::options::Layout;

/// Floats for an 8-bit picture: each channel's 256 results, worked out once.
#[derive(Debug)]
pub(super) struct LookupTable {
    /// For each channel, 256 encoded elements.
    tables: Vec<u8>,
    element_bytes: usize,
    planar: bool,
}

impl LookupTable {
    pub fn new(picture: &Preparation, normalizer: Option<&Normalizer>, dtype: Dtype) -> Self {
        let values: Vec<f64> = (0..picture.channels as usize * 256)
            .map(|entry| {
                let level = (entry % 256) as f64 / 255.0;
                normalizer.map_or(level, |normalizer| normalizer.forward_one(entry / 256, level))
            })
            .collect();
        let mut tables = vec![0; values.len() * dtype.size()];
        dtype.encode(&values, &mut tables);
        Self { tables, element_bytes: dtype.size(), planar: picture.layout == Layout::Chw }
    }

    pub fn write(&self, picture: &[u8], out: &mut [u8]) {
        match self.element_bytes {
            2 => self.write_elements::<2>(picture, out),
            4 => self.write_elements::<4>(picture, out),
            _ => self.write_elements::<8>(picture, out),
        }
    }

    fn write_elements<const BYTES: usize>(&self, picture: &[u8], out: &mut [u8]) {
        let tables: &[[[u8; BYTES]; 256]] = self.tables.as_chunks().0.as_chunks().0;
        let out = out.as_chunks_mut::<BYTES>().0;
        if self.planar {
            let plane = picture.len() / tables.len();
            for ((table, levels), out) in
                tables.iter().zip(picture.chunks_exact(plane)).zip(out.chunks_exact_mut(plane))
            {
                out.iter_mut().zip(levels).for_each(|(out, &level)| *out = table[usize::from(level)]);
            }
        } else {
            for (pixel, out) in picture.chunks_exact(tables.len()).zip(out.chunks_exact_mut(tables.len())) {
                out.iter_mut()
                    .zip(pixel)
                    .zip(tables)
                    .for_each(|((out, &level), table)| *out = table[usize::from(level)]);
            }
        }
    }
}
