//! Weighted sums of the entries of one axis.

use super::Cpu;
use super::simd::dispatch;

/// Turns `from`, of shape `[_, size, inner]`, into `out`, of shape `[_, entries, inner]`. Each entry
/// has an equal share of `taps`, which name what it adds up, and of `weights`.
pub fn blend(
    cpu: &Cpu,
    from: &[f32],
    [size, entries, inner]: [usize; 3],
    taps: &[usize],
    weights: &[f32],
    out: &mut [f32],
) {
    let width = taps.len() / entries;
    cpu.chunks(out, cpu.grain(out.len() / inner, width * inner) * inner, |offset, out| {
        let (mut block, mut entry) = (offset / inner / entries, offset / inner % entries);
        dispatch!(cpu.level(), _isa => for sums in out.chunks_exact_mut(inner) {
            let from = &from[block * size * inner..][..size * inner];
            let terms = taps[entry * width..][..width].iter().zip(&weights[entry * width..]);
            if let [sum] = sums {
                *sum = terms.fold(0.0, |sum, (&tap, weight)| sum + from[tap] * weight);
            } else {
                sums.fill(0.0);
                for (&tap, &weight) in terms {
                    sums.iter_mut().zip(&from[tap * inner..]).for_each(|(sum, value)| *sum += value * weight);
                }
            }
            (block, entry) = if entry + 1 == entries { (block + 1, 0) } else { (block, entry + 1) };
        });
    });
}
