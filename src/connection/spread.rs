//! Spreads events over a time, so that clients do not act as one.

/// Maps any run of consecutive numbers evenly onto `0.0..1.0`, by multiples of the golden ratio.
pub(crate) fn evenly(number: u32) -> f32 {
    const GOLDEN_FRACTION: u32 = 0x9E37_79B9;
    f32::from((number.wrapping_mul(GOLDEN_FRACTION) >> 16) as u16) / 65_536.0
}
