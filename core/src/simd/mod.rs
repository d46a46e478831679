//! The few vector operations that the kernels need, and the choice of instruction set.
//!
//! All are integer operations with one defined result, so every instruction set gives the same
//! bytes. A vector is one or more 16-byte lanes, and no operation moves data between lanes.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128;

pub(crate) const LANE: usize = 16;

/// A loop that is written out. The compiler leaves loops as they are for WebAssembly, and an array of vectors that a
/// loop indexes then lives in memory, where the sandbox checks every access.
macro_rules! unrolled {
    (for $index:ident in 0..16 $body:block) => {
        $crate::simd::unrolled!(for $index in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] $body)
    };
    (for $index:ident in [$($value:literal),*] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })*
    };
}
pub(crate) use unrolled;

/// A value of an implementing type proves that the processor has the instruction set.
pub(crate) trait Simd: Copy {
    type Vector: Copy;
    const BYTES: usize;

    /// Panics unless `bytes` holds a whole vector, as do the two stores.
    fn load(self, bytes: &[u8]) -> Self::Vector;
    fn store(self, vector: Self::Vector, bytes: &mut [u8]);
    fn store_lane(self, vector: Self::Vector, lane: usize, bytes: &mut [u8]);
    fn splat_i32(self, value: i32) -> Self::Vector;
    /// Alternates the bytes of `a` and `b`: first those of their lower halves, then of the upper.
    fn zip_bytes(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Multiplies `i16` pairs and adds each pair's products to an `i32` of `sum`.
    fn add_dot_i16(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_right_i32(self, vector: Self::Vector, bits: i32) -> Self::Vector;
    /// Clamps four vectors of `i32` to 0..=255, undoing the order that [`Self::pair_up`] made.
    fn narrow(self, sums: [Self::Vector; 4]) -> Self::Vector;

    /// Widens the bytes of `a` and `b` to pairs of `i16`, ready for [`Self::add_dot_i16`].
    #[inline(always)]
    fn pair_up(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 4] {
        let [low, high] = self.zip_bytes(a, b);
        let zero = self.splat_i32(0);
        let [first, second] = self.zip_bytes(low, zero);
        let [third, fourth] = self.zip_bytes(high, zero);
        [first, second, third, fourth]
    }

    /// Adds `a * weights[0] + b * weights[1]` to `sums`, for the `pairs` made of `a` and `b`.
    #[inline(always)]
    fn accumulate(self, sums: &mut [Self::Vector; 4], pairs: [Self::Vector; 4], weights: [i16; 2]) {
        let weights = self.splat_i32(i32::from(weights[0] as u16) | i32::from(weights[1]) << 16);
        unrolled!(for part in [0, 1, 2, 3] {
            sums[part] = self.add_dot_i16(sums[part], pairs[part], weights);
        });
    }

    /// Drops the fraction bits of fixed-point sums and clamps them to bytes.
    #[inline(always)]
    fn finish(self, mut sums: [Self::Vector; 4], fraction_bits: i32) -> Self::Vector {
        unrolled!(for part in [0, 1, 2, 3] {
            sums[part] = self.shift_right_i32(sums[part], fraction_bits);
        });
        self.narrow(sums)
    }
}

/// A job with a vector form and a scalar twin that gives the same bytes.
///
/// `vector` must be `#[inline(always)]` and free of closures, so that it is compiled inside the
/// function that enables the instruction set.
pub(crate) trait Kernel: Sized {
    fn vector<S: Simd>(self, simd: S);
    fn scalar(self);

    /// Vectors that are longer than its rows are of no use to it.
    fn row_bytes(&self) -> usize {
        usize::MAX
    }

    /// Runs with the best instruction set that this processor has.
    fn run(self) {
        #[cfg(target_arch = "x86_64")]
        avx512::run(self);
        #[cfg(target_arch = "aarch64")]
        neon::run(self);
        #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
        simd128::run(self);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128")))]
        self.scalar();
    }
}

/// Runs plain loops, which the compiler vectorises for the best instruction set. `work` must be `#[inline(always)]`.
pub(crate) fn vectorized(work: impl FnOnce()) {
    struct Plain<F>(F);
    impl<F: FnOnce()> Kernel for Plain<F> {
        #[inline(always)]
        fn vector<S: Simd>(self, _: S) {
            self.0();
        }

        fn scalar(self) {
            self.0();
        }
    }
    Plain(work).run();
}

/// The starts of blocks of `block` that cover `len`. The last overlaps rather than running over.
#[inline(always)]
pub(crate) fn blocks(len: usize, block: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(block)).map(move |index| (index * block).min(len - block))
}
