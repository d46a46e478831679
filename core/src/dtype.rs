use std::fmt;

use half::f16;
use serde::{Deserialize, Serialize};

use crate::simd::vectorized;

/// An element type, named as in NumPy. Elements are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Float16,
    Float32,
    Float64,
    /// In a tensor, each value is a `u32` length and that many bytes of UTF-8.
    Text,
}

const NAMES: [(Dtype, &str); 13] = [
    (Dtype::Bool, "bool"),
    (Dtype::Uint8, "uint8"),
    (Dtype::Uint16, "uint16"),
    (Dtype::Uint32, "uint32"),
    (Dtype::Uint64, "uint64"),
    (Dtype::Int8, "int8"),
    (Dtype::Int16, "int16"),
    (Dtype::Int32, "int32"),
    (Dtype::Int64, "int64"),
    (Dtype::Float16, "float16"),
    (Dtype::Float32, "float32"),
    (Dtype::Float64, "float64"),
    (Dtype::Text, "text"),
];

impl Dtype {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// Bytes an element. Text has no fixed size and reports 0.
    pub fn size(self) -> usize {
        match self {
            Self::Text => 0,
            Self::Bool | Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Int16 | Self::Float16 => 2,
            Self::Uint32 | Self::Int32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }

    /// A type for a field that different episodes store differently.
    #[doc(hidden)]
    pub fn promote(self, other: Dtype) -> Dtype {
        match (self, other) {
            _ if self == other => self,
            _ if self.is_float() || other.is_float() => Self::Float64,
            (Self::Int16, Self::Int32) | (Self::Int32, Self::Int16) => Self::Int32,
            _ => Self::Int64,
        }
    }

    /// Converts elements of this type to the nearest values of another.
    #[doc(hidden)]
    pub fn cast(self, bytes: Vec<u8>, to: Dtype) -> Vec<u8> {
        if self == to {
            return bytes;
        }
        if self.is_integer() && to.is_integer() {
            let (least, most) = to.integer_range();
            let elements = self.integers(&bytes).map(|value| value.clamp(least, most).to_le_bytes());
            return elements.flat_map(|element| element.into_iter().take(to.size())).collect();
        }
        let mut values = Vec::new();
        self.decode(&bytes, &mut values);
        let mut out = vec![0; values.len() * to.size()];
        to.encode(&values, &mut out);
        out
    }

    /// As [`Self::cast`] to a [promoted](Self::promote) type or to `Int64`. Nothing, if a value would change.
    #[doc(hidden)]
    pub fn try_cast(self, bytes: Vec<u8>, to: Dtype) -> Option<Vec<u8>> {
        let fits = |value: i128| {
            if to.is_integer() {
                let (least, most) = to.integer_range();
                (least..=most).contains(&value)
            } else {
                value as f64 as i128 == value
            }
        };
        let is_exact = if self.is_float() && to.is_integer() {
            let mut values = Vec::new();
            self.decode(&bytes, &mut values);
            values.into_iter().all(|value| value as i128 as f64 == value && fits(value as i128))
        } else {
            self == to || !self.is_wide_integer() || self.integers(&bytes).all(fits)
        };
        is_exact.then(|| self.cast(bytes, to))
    }

    pub(crate) fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool | Self::Text)
    }

    /// Whether it has whole numbers that `f64` cannot hold.
    pub(crate) fn is_wide_integer(self) -> bool {
        matches!(self, Self::Int64 | Self::Uint64)
    }

    fn is_signed_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    /// The least and the greatest value of an integer type.
    fn integer_range(self) -> (i128, i128) {
        let count = 1i128 << (8 * self.size());
        if self.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    /// The exact values of the elements in `bytes`, which are of an integer type.
    pub(crate) fn integers(self, bytes: &[u8]) -> impl Iterator<Item = i128> {
        bytes.chunks_exact(self.size()).map(move |element| {
            let is_negative = self.is_signed_integer() && element[element.len() - 1] >= 0x80;
            let mut wide = [if is_negative { 0xff } else { 0 }; 16];
            wide[..element.len()].copy_from_slice(element);
            i128::from_le_bytes(wide)
        })
    }

    /// The value that a column of this type is compared with for `x`: a float32 one has only its nearest float32.
    pub(crate) fn at_precision(self, x: f64) -> f64 {
        if self == Self::Float32 { f64::from(x as f32) } else { x }
    }

    pub(crate) fn fits_int64(self) -> bool {
        !self.is_float() && !matches!(self, Self::Uint64 | Self::Text)
    }

    /// Stores the elements in `bytes` as int64, which they fit.
    pub(crate) fn widen(self, bytes: &[u8], out: &mut [u8]) {
        macro_rules! widen {
            ($type:ty) => {
                vectorized(
                    #[inline(always)]
                    || {
                        for (slot, &element) in out.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
                            *slot = i64::from(<$type>::from_le_bytes(element)).to_le_bytes();
                        }
                    },
                )
            };
        }
        match self {
            Self::Bool | Self::Uint8 => widen!(u8),
            Self::Uint16 => widen!(u16),
            Self::Uint32 => widen!(u32),
            Self::Int8 => widen!(i8),
            Self::Int16 => widen!(i16),
            Self::Int32 => widen!(i32),
            _ => out.copy_from_slice(bytes),
        }
    }

    /// Appends the elements in `bytes` to `values`. Text has none.
    #[doc(hidden)]
    pub fn decode(self, bytes: &[u8], values: &mut Vec<f64>) {
        macro_rules! widen {
            ($type:ty) => {
                values.extend(bytes.as_chunks().0.iter().map(|&element| <$type>::from_le_bytes(element) as f64))
            };
        }
        match self {
            Self::Bool => values.extend(bytes.iter().map(|&byte| f64::from(byte != 0))),
            Self::Uint8 => widen!(u8),
            Self::Uint16 => widen!(u16),
            Self::Uint32 => widen!(u32),
            Self::Uint64 => widen!(u64),
            Self::Int8 => widen!(i8),
            Self::Int16 => widen!(i16),
            Self::Int32 => widen!(i32),
            Self::Int64 => widen!(i64),
            Self::Float16 => values.extend(bytes.as_chunks().0.iter().map(|&bits| f16::from_le_bytes(bits).to_f64())),
            Self::Float32 => widen!(f32),
            Self::Float64 => widen!(f64),
            Self::Text => {}
        }
    }

    /// Stores `values` in `bytes`. Integers round and saturate. NaN gets one bit pattern, because
    /// processors disagree on the sign and payload of a computed one.
    #[doc(hidden)]
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        macro_rules! store {
            ($value:ident => $element:expr) => {
                for (slot, &$value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                    *slot = $element.to_le_bytes();
                }
            };
        }
        match self {
            Self::Bool => store!(x => u8::from(x != 0.0)),
            Self::Uint8 => store!(x => libm::round(x) as u8),
            Self::Uint16 => store!(x => libm::round(x) as u16),
            Self::Uint32 => store!(x => libm::round(x) as u32),
            Self::Uint64 => store!(x => libm::round(x) as u64),
            Self::Int8 => store!(x => libm::round(x) as i8),
            Self::Int16 => store!(x => libm::round(x) as i16),
            Self::Int32 => store!(x => libm::round(x) as i32),
            Self::Int64 => store!(x => libm::round(x) as i64),
            Self::Float16 => store!(x => if x.is_nan() { 0x7e00 } else { f16::from_f64_const(x).to_bits() }),
            Self::Float32 => store!(x => canonical_bits((x as f32).to_bits(), 0x7fff_ffff, 0x7f80_0000, 0x7fc0_0000)),
            Self::Float64 => store!(x => canonical_bits(x.to_bits(), u64::MAX >> 1, 0x7ff << 52, 0xfff << 51)),
            Self::Text => {}
        }
    }
}

/// Works on the bits, since the compiler may treat one floating-point NaN as good as another.
fn canonical_bits<T: Copy + Ord + std::ops::BitAnd<Output = T>>(bits: T, magnitude: T, infinity: T, nan: T) -> T {
    if bits & magnitude > infinity { nan } else { bits }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_type_round_trips_under_its_name() {
        for (dtype, name) in NAMES {
            assert_eq!((dtype.name(), Dtype::from_name(name)), (name, Some(dtype)));
            if dtype != Dtype::Text {
                let mut bytes = vec![9; 2 * dtype.size()];
                let mut values = Vec::new();
                dtype.encode(&[1.0, 0.0], &mut bytes);
                dtype.decode(&bytes, &mut values);
                assert_eq!(values, [1.0, 0.0], "{name}");
            }
        }
    }

    #[test]
    fn nan_has_one_bit_pattern() {
        let odd_nan = f64::from_bits(0xfff8_1234_0000_0001);
        let mut single = [0; 8];
        let mut double = [0; 8];
        Dtype::Float32.encode(&[odd_nan, f64::NEG_INFINITY], &mut single);
        Dtype::Float64.encode(&[odd_nan], &mut double);
        assert_eq!(single, [0, 0, 0xc0, 0x7f, 0, 0, 0x80, 0xff]);
        assert_eq!(u64::from_le_bytes(double), 0x7ff8_0000_0000_0000);
    }

    #[test]
    fn promotion_is_the_same_in_either_order() {
        for (a, b, want) in [
            (Dtype::Float32, Dtype::Float32, Dtype::Float32),
            (Dtype::Float32, Dtype::Uint8, Dtype::Float64),
            (Dtype::Int16, Dtype::Int32, Dtype::Int32),
            (Dtype::Uint8, Dtype::Int16, Dtype::Int64),
        ] {
            assert_eq!(a.promote(b), want);
            assert_eq!(b.promote(a), want);
        }
    }

    #[test]
    fn a_cast_keeps_values_and_leaves_its_own_type_alone() {
        assert_eq!(Dtype::Int8.cast(vec![0xff, 2], Dtype::Int16), [0xff, 0xff, 2, 0]);
        let beyond_f64 = (i64::MAX - 1).to_le_bytes();
        assert_eq!(Dtype::Int64.cast(beyond_f64.to_vec(), Dtype::Int64), beyond_f64);
        assert_eq!(Dtype::Uint64.cast(beyond_f64.to_vec(), Dtype::Int64), beyond_f64);
    }

    #[test]
    fn a_checked_cast_refuses_only_values_that_would_change() {
        let cast = |value: u64, to| Dtype::Uint64.try_cast(value.to_le_bytes().into(), to);
        assert_eq!(cast(1 << 60, Dtype::Float64).unwrap(), 2f64.powi(60).to_le_bytes());
        assert_eq!(cast((1 << 60) + 1, Dtype::Float64), None);
        assert_eq!(cast((1 << 63) - 1, Dtype::Int64).unwrap(), i64::MAX.to_le_bytes());
        assert_eq!(cast(1 << 63, Dtype::Int64), None);
        let whole = |value: f64| Dtype::Float64.try_cast(value.to_le_bytes().into(), Dtype::Int64);
        assert_eq!(whole(-4.0).unwrap(), (-4i64).to_le_bytes());
        assert_eq!([0.5, f64::NAN, 1e19].map(whole), [None, None, None]);
    }
}
