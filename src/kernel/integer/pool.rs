//! The largest byte in each window.

use crate::kernel::Cpu;
use crate::kernel::conv::Slide;
use crate::kernel::simd::dispatch;

/// Pools dense `[batch, height, width, channels]` images into the same layout. A window that is all
/// padding gives the least byte.
pub fn max_pool(
    cpu: &Cpu,
    values: &[u8],
    shape: [usize; 4],
    signed: bool,
    [down, across]: [Slide; 2],
    out: &mut [u8],
) {
    let [batch, height, width, channels] = shape;
    let row_len = across.outputs * channels;
    assert_eq!(values.len(), batch * height * width * channels);
    assert_eq!(out.len(), batch * down.outputs * row_len);
    let flip = if signed { 0x80 } else { 0 };
    let grain = cpu.grain(batch * down.outputs, row_len * down.taps / 4);
    cpu.chunks(out, grain * row_len, |offset, out| {
        // The largest of each column of the window's rows, so that those are compared in long runs.
        let mut columns = vec![0; width * channels];
        for (row, out) in (offset / row_len..).zip(out.chunks_mut(row_len)) {
            let image = row / down.outputs;
            let y = row % down.outputs;
            dispatch!(cpu.level(), _isa => {
                columns.fill(flip);
                for tap in down.taps_inside(y, height) {
                    let start = (image * height + down.position(y, tap)) * width * channels;
                    raise(&mut columns, &values[start..], flip);
                }
                out.fill(flip);
                for (x, out) in out.chunks_mut(channels).enumerate() {
                    for tap in across.taps_inside(x, width) {
                        raise(out, &columns[across.position(x, tap) * channels..], flip);
                    }
                }
            });
        }
    });
}

/// Raises each of `largest` to its peer in `values`. `flip` puts bytes in the order of unsigned ones.
#[inline(always)]
fn raise(largest: &mut [u8], values: &[u8], flip: u8) {
    for (largest, value) in largest.iter_mut().zip(values) {
        *largest = (*largest ^ flip).max(value ^ flip) ^ flip;
    }
}
