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
    if inner == 1 {
        return blend_rows(cpu, from, [size, entries], taps, weights, out);
    }
    let grain = cpu.grain(out.len() / inner, width * inner);
    cpu.chunks(out, grain * inner, |offset, out| {
        let mut block = offset / inner / entries;
        let mut entry = offset / inner % entries;
        dispatch!(cpu.level(), _isa => for sums in out.chunks_exact_mut(inner) {
            let line = |tap: usize| &from[(block * size + tap) * inner..][..inner];
            let taps = &taps[entry * width..][..width];
            let weights = &weights[entry * width..][..width];
            if let (&[first, second], &[near, far]) = (taps, weights) {
                // Linear interpolation is the usual case, and takes one pass.
                for (sum, (a, b)) in sums.iter_mut().zip(line(first).iter().zip(line(second))) {
                    *sum = 0.0 + a * near + b * far;
                }
            } else {
                sums.fill(0.0);
                for (&tap, &weight) in taps.iter().zip(weights) {
                    for (sum, value) in sums.iter_mut().zip(line(tap)) {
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

/// [`blend`] on the last axis, where there is nothing to vectorize over.
fn blend_rows(
    cpu: &Cpu,
    from: &[f32],
    [size, entries]: [usize; 2],
    taps: &[usize],
    weights: &[f32],
    out: &mut [f32],
) {
    let width = taps.len() / entries;
    let grain = cpu.grain(out.len() / entries, width * entries);
    cpu.chunks(out, grain * entries, |offset, out| {
        let rows = from[offset / entries * size..].chunks_exact(size);
        for (row, out) in rows.zip(out.chunks_exact_mut(entries)) {
            if width == 2 {
                let terms = taps.as_chunks().0.iter().zip(weights.as_chunks().0);
                for (sum, (&[first, second], [near, far])) in out.iter_mut().zip(terms) {
                    *sum = 0.0 + row[first] * near + row[second] * far;
                }
                continue;
            }
            let terms = taps.chunks_exact(width).zip(weights.chunks_exact(width));
            for (sum, (taps, weights)) in out.iter_mut().zip(terms) {
                *sum = 0.0;
                for (&tap, weight) in taps.iter().zip(weights) {
                    *sum += row[tap] * weight;
                }
            }
        }
    });
}
