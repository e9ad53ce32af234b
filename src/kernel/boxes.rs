//! Non-maximum suppression. A box is two opposite corners, `[a0, b0, a1, b1]`.

use super::Level;
use super::simd::dispatch;

/// Kept boxes that a candidate is compared with at once.
const GROUP: usize = 32;

/// The boxes that have been kept, by their parts, so that the comparisons vectorize.
#[derive(Default)]
struct Kept {
    starts: [Vec<f32>; 2],
    ends: [Vec<f32>; 2],
    areas: Vec<f32>,
}

struct Extent {
    start: [f32; 2],
    end: [f32; 2],
    area: f32,
}

/// Of `candidates`, in order, up to `most` whose intersection over union with each earlier one that is
/// kept is at most `overlap`.
pub fn suppress(
    level: Level,
    boxes: &[[f32; 4]],
    candidates: &[usize],
    overlap: f32,
    most: usize,
) -> Vec<usize> {
    let mut kept = Kept::default();
    let mut indices = Vec::new();
    for &index in candidates {
        if indices.len() == most {
            break;
        }
        let [a0, b0, a1, b1] = boxes[index];
        let start = [a0.min(a1), b0.min(b1)];
        let end = [a0.max(a1), b0.max(b1)];
        let area = (end[0] - start[0]) * (end[1] - start[1]);
        if !dispatch!(level, _isa => kept.hides(&Extent { start, end, area }, overlap)) {
            for axis in 0..2 {
                kept.starts[axis].push(start[axis]);
                kept.ends[axis].push(end[axis]);
            }
            kept.areas.push(area);
            indices.push(index);
        }
    }
    indices
}

impl Kept {
    #[inline(always)]
    fn hides(&self, candidate: &Extent, overlap: f32) -> bool {
        for (group, areas) in self.areas.chunks(GROUP).enumerate() {
            let range = group * GROUP..group * GROUP + areas.len();
            let starts = [
                &self.starts[0][range.clone()],
                &self.starts[1][range.clone()],
            ];
            let ends = [&self.ends[0][range.clone()], &self.ends[1][range]];
            let mut is_hidden = false;
            for at in 0..areas.len() {
                let mut shared = 1.0;
                for axis in 0..2 {
                    let end = candidate.end[axis].min(ends[axis][at]);
                    shared *= (end - candidate.start[axis].max(starts[axis][at])).max(0.0);
                }
                let ratio = shared / (candidate.area + areas[at] - shared);
                is_hidden |= (if shared > 0.0 { ratio } else { 0.0 }) > overlap;
            }
            if is_hidden {
                return true;
            }
        }
        false
    }
}
