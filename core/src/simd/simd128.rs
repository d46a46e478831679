use std::arch::wasm32::*;

use super::{Kernel, Simd};

#[derive(Clone, Copy)]
struct Simd128;

pub(super) fn run(kernel: impl Kernel) {
    kernel.vector(Simd128);
}

impl Simd for Simd128 {
    type Vector = v128;
    const BYTES: usize = 16;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> v128 {
        bytemuck::pod_read_unaligned(&bytes[..Self::BYTES])
    }

    #[inline(always)]
    fn store(self, vector: v128, bytes: &mut [u8]) {
        bytes[..Self::BYTES].copy_from_slice(bytemuck::bytes_of(&vector));
    }

    #[inline(always)]
    fn store_lane(self, vector: v128, _: usize, bytes: &mut [u8]) {
        self.store(vector, bytes);
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> v128 {
        i32x4_splat(value)
    }

    #[inline(always)]
    fn zip_bytes(self, a: v128, b: v128) -> [v128; 2] {
        [
            i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b),
            i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b),
        ]
    }

    #[inline(always)]
    fn add_dot_i16(self, sum: v128, a: v128, b: v128) -> v128 {
        i32x4_add(sum, i32x4_dot_i16x8(a, b))
    }

    #[inline(always)]
    fn shift_right_i32(self, vector: v128, bits: i32) -> v128 {
        i32x4_shr(vector, bits as u32)
    }

    /// Narrows from signed lanes: Rust 1.95 to 1.98 miscompile an unsigned `min` before a narrow.
    #[inline(always)]
    fn narrow(self, [a, b, c, d]: [v128; 4]) -> v128 {
        u8x16_narrow_i16x8(i16x8_narrow_i32x4(a, b), i16x8_narrow_i32x4(c, d))
    }
}
