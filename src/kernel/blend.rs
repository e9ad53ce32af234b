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
    let grain = cpu.grain(out.len() / inner, width * inner);
    cpu.chunks(out, grain * inner, |offset, out| {
        let mut block = offset / inner / entries;
        let mut entry = offset / inner % entries;
        dispatch!(cpu.level(), _isa => for sums in out.chunks_exact_mut(inner) {
            let from = &from[block * size * inner..][..size * inner];
            let terms = taps[entry * width..][..width].iter().zip(&weights[entry * width..]);
            // On the last axis there is nothing to vectorize over, so the sum stays in a register.
            if let [sum] = sums {
                *sum = terms.fold(0.0, |sum, (&tap, weight)| sum + from[tap] * weight);
            } else {
                sums.fill(0.0);
                for (&tap, &weight) in terms {
                    for (sum, value) in sums.iter_mut().zip(&from[tap * inner..]) {
                        *sum += value * weight;
                    }
                }
            }
            entry += 1;
            if entry == entries {
                block += 1;
                entry = 0;
            }
        });
    });
}
