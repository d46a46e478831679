//! Filters that compute with a chunk's numbers, in the types and with the rounding that NumPy 2 uses.

use epifeed_core::Dtype;
use half::f16;

use crate::codecs::npz::dtype_of_code;

/// Holds any element exactly.
#[derive(Clone, Copy)]
enum Number {
    Whole(i128),
    Float(f64),
}

impl Number {
    /// The nearest value that the float type `dtype` has.
    fn to_float(self, dtype: Dtype) -> f64 {
        match (self, dtype) {
            (Self::Whole(whole), Dtype::Float32) => f64::from(whole as f32),
            (Self::Whole(whole), _) => round(whole as f64, dtype),
            (Self::Float(float), _) => round(float, dtype),
        }
    }

    fn to_whole(self) -> i128 {
        match self {
            Self::Whole(whole) => whole,
            Self::Float(float) => float as i128,
        }
    }
}

/// A sum or quotient of two narrow floats that is taken in `f64` and then rounded is the one that their own type gives.
fn round(value: f64, dtype: Dtype) -> f64 {
    match dtype {
        Dtype::Float32 => f64::from(value as f32),
        Dtype::Float16 if value.is_finite() => {
            // `f16::from_f64` rounds twice, so it gets a value that needs no rounding.
            let step = libm::scalbn(1.0, libm::ilogb(value).max(-14) - 10);
            f16::from_f64((value / step).round_ties_even() * step).to_f64()
        }
        _ => value,
    }
}

/// A type with its byte order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Element {
    dtype: Dtype,
    is_big_endian: bool,
}

impl Element {
    /// From a code such as `<f4`, or a name such as `float32`.
    pub fn parse(text: &str) -> Option<Self> {
        let code = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
        let dtype = dtype_of_code(code).or_else(|| Dtype::from_name(text).filter(|dtype| *dtype != Dtype::Text))?;
        Some(Self { dtype, is_big_endian: text.starts_with('>') && dtype.size() > 1 })
    }

    fn is_signed(self) -> bool {
        matches!(self.dtype, Dtype::Int8 | Dtype::Int16 | Dtype::Int32 | Dtype::Int64)
    }

    fn read(self, bytes: &[u8]) -> Number {
        let append = |bits: u64, byte: &u8| (bits << 8) | u64::from(*byte);
        let bits = if self.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
        let unused = 64 - 8 * bytes.len();
        match self.dtype {
            Dtype::Bool => Number::Whole(i128::from(bits != 0)),
            Dtype::Float16 => Number::Float(f16::from_bits(bits as u16).to_f64()),
            Dtype::Float32 => Number::Float(f32::from_bits(bits as u32).into()),
            Dtype::Float64 => Number::Float(f64::from_bits(bits)),
            _ if self.is_signed() => Number::Whole(i128::from((bits << unused) as i64 >> unused)),
            _ => Number::Whole(bits.into()),
        }
    }

    /// As `astype` does, an integer type drops the fraction and wraps around.
    fn write(self, number: Number, bytes: &mut [u8]) {
        let bits: u64 = match self.dtype {
            Dtype::Bool => (number.to_float(Dtype::Float64) != 0.0).into(),
            Dtype::Float16 => f16::from_f64(number.to_float(self.dtype)).to_bits().into(),
            Dtype::Float32 => (number.to_float(self.dtype) as f32).to_bits().into(),
            Dtype::Float64 => number.to_float(self.dtype).to_bits(),
            _ => number.to_whole() as u64,
        };
        bytes.copy_from_slice(&bits.to_le_bytes()[..self.dtype.size()]);
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

/// What decoding does to each stored number, before it is cast to the decoded type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Cast,
    RunningSum,
    Unscale { scale: f64, offset: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter {
    decoded: Element,
    stored: Element,
    arithmetic: Arithmetic,
}

impl Filter {
    /// Nothing for a running sum of booleans, which does not give back what was encoded.
    pub fn new(decoded: Element, stored: Element, arithmetic: Arithmetic) -> Option<Self> {
        let sums_booleans =
            arithmetic == Arithmetic::RunningSum && [decoded.dtype, stored.dtype].contains(&Dtype::Bool);
        (!sums_booleans).then_some(Self { decoded, stored, arithmetic })
    }

    pub fn is_big_endian(&self) -> bool {
        self.decoded.is_big_endian || self.stored.is_big_endian
    }

    /// Whether each number is decoded without regard to its neighbours.
    pub fn is_elementwise(&self) -> bool {
        self.arithmetic != Arithmetic::RunningSum
    }

    pub fn stored_bytes(&self, decoded_bytes: u64) -> u64 {
        (decoded_bytes / self.decoded.dtype.size() as u64).saturating_mul(self.stored.dtype.size() as u64)
    }

    pub fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String> {
        if !stored.len().is_multiple_of(self.stored.dtype.size()) {
            return Err(format!("its {} bytes are no whole count of {}", stored.len(), self.stored.dtype));
        }
        Ok(match (self.arithmetic, self.float_of_sums()) {
            (Arithmetic::Cast, _) if self.stored == self.decoded => stored.to_vec(),
            (Arithmetic::Cast, _) => self.map(stored, |number| number),
            (Arithmetic::RunningSum, None) => {
                let mut sum = 0;
                self.map(stored, |number| {
                    sum += number.to_whole();
                    Number::Whole(sum)
                })
            }
            (Arithmetic::RunningSum, Some(float)) => {
                // Adding to this zero keeps the sign of either zero.
                let mut sum = -0.0;
                self.map(stored, |number| {
                    sum = round(sum + number.to_float(float), float);
                    Number::Float(sum)
                })
            }
            (Arithmetic::Unscale { scale, offset }, _) => {
                let float = if self.stored.dtype.is_float() { self.stored.dtype } else { Dtype::Float64 };
                let scale = round(scale, float);
                let offset = round(offset, float);
                self.map(stored, |number| {
                    let quotient = round(number.to_float(float) / scale, float);
                    Number::Float(round(quotient + offset, float))
                })
            }
        })
    }

    /// A running sum is kept in the type to which both types promote. Nothing, if that is an integer type.
    fn float_of_sums(&self) -> Option<Dtype> {
        let both = [self.decoded, self.stored];
        let has_float = both.iter().any(|element| element.dtype.is_float());
        let fits_no_integer =
            both.iter().any(|element| element.dtype == Dtype::Uint64) && both.iter().any(|element| element.is_signed());
        // An integer needs a float of twice its size.
        let float_bytes =
            both.map(|Element { dtype, .. }| if dtype.is_float() { dtype.size() } else { 2 * dtype.size() });
        (has_float || fits_no_integer).then_some(match float_bytes[0].max(float_bytes[1]) {
            2 => Dtype::Float16,
            4 => Dtype::Float32,
            _ => Dtype::Float64,
        })
    }

    fn map(&self, stored: &[u8], mut compute: impl FnMut(Number) -> Number) -> Vec<u8> {
        let elements = stored.chunks_exact(self.stored.dtype.size());
        let mut out = vec![0; elements.len() * self.decoded.dtype.size()];
        for (element, target) in elements.zip(out.chunks_exact_mut(self.decoded.dtype.size())) {
            self.decoded.write(compute(self.stored.read(element)), target);
        }
        out
    }
}
