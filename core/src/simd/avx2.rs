#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Kernel, LANE, Simd};

/// Made only by `run`, once AVX2 has been detected.
#[derive(Clone, Copy)]
struct Avx2;

pub(super) fn run(kernel: impl Kernel) {
    #[target_feature(enable = "avx2")]
    fn enabled(kernel: impl Kernel) {
        kernel.vector(Avx2);
    }
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        unsafe { enabled(kernel) }
    } else {
        kernel.scalar();
    }
}

impl Simd for Avx2 {
    type Vector = __m256i;
    const BYTES: usize = 32;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> __m256i {
        bytemuck::pod_read_unaligned(&bytes[..Self::BYTES])
    }

    #[inline(always)]
    fn store(self, vector: __m256i, bytes: &mut [u8]) {
        bytes[..Self::BYTES].copy_from_slice(bytemuck::bytes_of(&vector));
    }

    #[inline(always)]
    fn store_lane(self, vector: __m256i, lane: usize, bytes: &mut [u8]) {
        // SAFETY: `self` proves AVX2.
        let half =
            unsafe { if lane == 0 { _mm256_castsi256_si128(vector) } else { _mm256_extracti128_si256::<1>(vector) } };
        bytes[..LANE].copy_from_slice(bytemuck::bytes_of(&half));
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_set1_epi32(value) }
    }

    #[inline(always)]
    fn zip_bytes(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        // SAFETY: `self` proves AVX2.
        unsafe { [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)] }
    }

    #[inline(always)]
    fn add_dot_i16(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) }
    }

    #[inline(always)]
    fn shift_right_i32(self, vector: __m256i, bits: i32) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_sra_epi32(vector, _mm_cvtsi32_si128(bits)) }
    }

    #[inline(always)]
    fn narrow(self, [a, b, c, d]: [__m256i; 4]) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)) }
    }
}
