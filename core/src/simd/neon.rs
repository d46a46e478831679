//! The vector operations for Arm. The unit tests, which hold these to their scalar twins, pass under QEMU, but CI does
//! not run them.

#![allow(unsafe_code)]

use std::arch::aarch64::*;

use super::{Kernel, Simd};

/// Made only by `run`, once NEON has been detected.
#[derive(Clone, Copy)]
struct Neon;

pub(super) fn run(kernel: impl Kernel) {
    if std::arch::is_aarch64_feature_detected!("neon") { kernel.vector(Neon) } else { kernel.scalar() }
}

impl Simd for Neon {
    type Vector = int32x4_t;
    const BYTES: usize = 16;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> int32x4_t {
        // SAFETY: `self` proves NEON, and the slice has the 16 bytes that are read.
        unsafe { vreinterpretq_s32_u8(vld1q_u8(bytes[..Self::BYTES].as_ptr())) }
    }

    #[inline(always)]
    fn store(self, vector: int32x4_t, bytes: &mut [u8]) {
        // SAFETY: `self` proves NEON, and the slice has the 16 bytes that are written.
        unsafe { vst1q_u8(bytes[..Self::BYTES].as_mut_ptr(), vreinterpretq_u8_s32(vector)) }
    }

    #[inline(always)]
    fn store_lane(self, vector: int32x4_t, _: usize, bytes: &mut [u8]) {
        self.store(vector, bytes);
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> int32x4_t {
        // SAFETY: `self` proves NEON.
        unsafe { vdupq_n_s32(value) }
    }

    #[inline(always)]
    fn zip_bytes(self, a: int32x4_t, b: int32x4_t) -> [int32x4_t; 2] {
        // SAFETY: `self` proves NEON.
        unsafe {
            let a = vreinterpretq_u8_s32(a);
            let b = vreinterpretq_u8_s32(b);
            [vreinterpretq_s32_u8(vzip1q_u8(a, b)), vreinterpretq_s32_u8(vzip2q_u8(a, b))]
        }
    }

    #[inline(always)]
    fn add_dot_i16(self, sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        // SAFETY: `self` proves NEON.
        unsafe {
            let a = vreinterpretq_s16_s32(a);
            let b = vreinterpretq_s16_s32(b);
            vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        }
    }

    #[inline(always)]
    fn shift_right_i32(self, vector: int32x4_t, bits: i32) -> int32x4_t {
        // SAFETY: `self` proves NEON.
        unsafe { vshlq_s32(vector, vdupq_n_s32(-bits)) }
    }

    #[inline(always)]
    fn narrow(self, [a, b, c, d]: [int32x4_t; 4]) -> int32x4_t {
        // SAFETY: `self` proves NEON.
        unsafe {
            let low = vqmovn_high_s32(vqmovn_s32(a), b);
            let high = vqmovn_high_s32(vqmovn_s32(c), d);
            vreinterpretq_s32_u8(vqmovun_high_s16(vqmovun_s16(low), high))
        }
    }
}
