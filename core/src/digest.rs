//! A fingerprint of samples, for comparing runs, engines and hosts.

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// Extends the hex digest `previous` ("" at first) by each sample's names, dtypes, shapes and bytes.
///
/// Samples are chained one by one, so the result does not depend on how they are cut into batches.
pub fn digest<B: AsRef<[u8]>>(previous: &str, batch: &[Tensor<B>]) -> Result<String> {
    let mut parts = batch.iter().map(|tensor| Ok((tensor, tensor.samples()?))).collect::<Result<Vec<_>>>()?;
    parts.sort_by_key(|(tensor, _)| &tensor.name);
    let count = parts.first().map_or(0, |(_, samples)| samples.len());
    if parts.iter().any(|(_, samples)| samples.len() != count) {
        return Err(Error::Data("the tensors of a batch differ in their number of samples".into()));
    }

    let mut chain = previous.to_owned();
    for sample in 0..count {
        let mut hash = Sha256::new();
        let mut add = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_le_bytes());
            hash.update(bytes);
        };
        add(chain.as_bytes());
        for (tensor, samples) in &parts {
            add(tensor.name.as_bytes());
            add(tensor.dtype.name().as_bytes());
            add(&tensor.shape[1..].iter().flat_map(|side| side.to_le_bytes()).collect::<Vec<_>>());
            add(samples[sample]);
        }
        chain = hex(&hash.finalize());
    }
    Ok(chain)
}

/// Lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Dtype;

    fn of(previous: &str, name: &str, dtype: Dtype, shape: &[u64], bytes: &[u8]) -> Result<String> {
        digest(previous, &[Tensor { name: name.into(), dtype, shape: shape.into(), bytes }])
    }

    #[test]
    fn batching_does_not_matter_and_all_else_does() {
        let whole = of("", "a", Dtype::Uint8, &[2, 2], &[1, 2, 3, 4]).unwrap();
        let first = of("", "a", Dtype::Uint8, &[1, 2], &[1, 2]).unwrap();
        assert_eq!(of(&first, "a", Dtype::Uint8, &[1, 2], &[3, 4]).unwrap(), whole);
        for other in [
            of("", "b", Dtype::Uint8, &[2, 2], &[1, 2, 3, 4]),
            of("", "a", Dtype::Int8, &[2, 2], &[1, 2, 3, 4]),
            of("", "a", Dtype::Uint8, &[2, 1, 2], &[1, 2, 3, 4]),
            of("", "a", Dtype::Uint8, &[2, 2], &[3, 4, 1, 2]),
        ] {
            assert_ne!(other.unwrap(), whole);
        }
    }

    #[test]
    fn bytes_that_do_not_fit_the_shape_are_refused() {
        assert!(of("", "a", Dtype::Uint8, &[2, 2], &[1, 2, 3]).is_err());
        assert!(of("", "a", Dtype::Uint8, &[1, 2], &[1, 2, 3]).is_err());
        assert!(of("", "a", Dtype::Text, &[1], &[9, 0, 0, 0, b'x']).is_err());
    }
}
