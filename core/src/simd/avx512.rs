#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Kernel, LANE, Simd};

/// Made only by `run`, once AVX-512 has been detected.
#[derive(Clone, Copy)]
struct Avx512;

/// Processors from before VBMI slow their clock for these instructions, and so are left to AVX2.
pub(super) fn run(kernel: impl Kernel) {
    #[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vbmi")]
    fn enabled(kernel: impl Kernel) {
        kernel.vector(Avx512);
    }
    if kernel.row_bytes() >= Avx512::BYTES
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vbmi")
    {
        // SAFETY: the processor has these parts of AVX-512.
        unsafe { enabled(kernel) }
    } else {
        super::avx2::run(kernel);
    }
}

impl Simd for Avx512 {
    type Vector = __m512i;
    const BYTES: usize = 64;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> __m512i {
        bytemuck::pod_read_unaligned(&bytes[..Self::BYTES])
    }

    #[inline(always)]
    fn store(self, vector: __m512i, bytes: &mut [u8]) {
        bytes[..Self::BYTES].copy_from_slice(bytemuck::bytes_of(&vector));
    }

    #[inline(always)]
    fn store_lane(self, vector: __m512i, lane: usize, bytes: &mut [u8]) {
        // SAFETY: `self` proves AVX-512.
        let quarter = unsafe {
            match lane {
                0 => _mm512_castsi512_si128(vector),
                1 => _mm512_extracti32x4_epi32::<1>(vector),
                2 => _mm512_extracti32x4_epi32::<2>(vector),
                _ => _mm512_extracti32x4_epi32::<3>(vector),
            }
        };
        bytes[..LANE].copy_from_slice(bytemuck::bytes_of(&quarter));
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_set1_epi32(value) }
    }

    #[inline(always)]
    fn zip_bytes(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        // SAFETY: `self` proves AVX-512.
        unsafe { [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)] }
    }

    #[inline(always)]
    fn add_dot_i16(self, sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)) }
    }

    #[inline(always)]
    fn shift_right_i32(self, vector: __m512i, bits: i32) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_sra_epi32(vector, _mm_cvtsi32_si128(bits)) }
    }

    #[inline(always)]
    fn narrow(self, [a, b, c, d]: [__m512i; 4]) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d)) }
    }
}
