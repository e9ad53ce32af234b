//! Walking over row-major arrays.

/// The distance in elements between neighbours along each axis.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|after| shape[after..].iter().product())
        .collect()
}

/// Calls `visit` with each index of `shape`, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (position, &size) in index.iter_mut().zip(shape).rev() {
            *position += 1;
            if *position < size {
                break;
            }
            *position = 0;
        }
    }
}

/// `start + index · steps` for each index of `shape`, in row-major order.
pub fn offsets(
    shape: &[usize],
    start: usize,
    steps: &[isize],
) -> impl Iterator<Item = usize> + use<> {
    // The position, the size and the step of each axis, innermost first.
    let mut axes: Vec<(usize, usize, isize)> = shape
        .iter()
        .zip(steps)
        .rev()
        .map(|(&size, &step)| (0, size, step))
        .collect();
    let mut next = start as isize;
    (0..shape.iter().product()).map(move |_: usize| {
        let offset = next as usize;
        for (position, size, step) in &mut axes {
            *position += 1;
            if *position < *size {
                next += *step;
                break;
            }
            next -= *step * (*size as isize - 1);
            *position = 0;
        }
        offset
    })
}

/// For each element of an array of shape `to`, the offset that it reads in one of shape `from`.
pub fn broadcast_offsets(from: &[usize], to: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let mut steps = vec![0; to.len() - from.len()];
    for (&size, stride) in from.iter().zip(strides(from)) {
        steps.push(if size == 1 { 0 } else { stride as isize });
    }
    offsets(to, 0, &steps)
}
