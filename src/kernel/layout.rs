//! Where the elements of an n-dimensional array lie in a slice.

use smallvec::SmallVec;

/// One number for each axis.
pub type Axes<T> = SmallVec<[T; 6]>;

/// Element `index` of the array is element `offset + sum(index * strides)` of the slice. A stride of
/// zero repeats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The size of each axis.
    pub shape: Axes<usize>,
    /// Elements from one index of each axis to the next.
    pub strides: Axes<usize>,
    /// Where the first element is.
    pub offset: usize,
}

impl Layout {
    /// Row-major order with no gaps.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = Axes::from_elem(1usize, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
        }
        Self {
            shape: shape.into(),
            strides,
            offset: 0,
        }
    }

    /// How many axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// How many elements.
    pub fn count(&self) -> usize {
        self.shape
            .iter()
            .fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        let mut expected = 1;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if size != 1 && stride != expected {
                return self.count() == 0;
            }
            expected = expected.saturating_mul(size);
        }
        true
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect();
        Self {
            shape: pick(&self.shape),
            strides: pick(&self.strides),
            offset: self.offset,
        }
    }

    /// Repeated to fill `shape`, by NumPy's rule.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.rank();
        let stride = |axis: usize| match axis.checked_sub(added) {
            Some(own) if self.shape[own] == shape[axis] => self.strides[own],
            _ => 0,
        };
        Self {
            shape: shape.into(),
            strides: (0..shape.len()).map(stride).collect(),
            offset: self.offset,
        }
    }

    /// `count` indices of `axis`, `step` apart, from `start` on.
    pub fn sliced(mut self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        // An empty slice may start past the end, and the step of a single index may be huge.
        if count > 0 {
            self.offset += start * self.strides[axis];
        }
        if count > 1 {
            self.strides[axis] *= step;
        }
        self.shape[axis] = count;
        self
    }

    /// The same elements in the same row-major order under another shape, if strides can say it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut result = Self {
            offset: self.offset,
            ..Self::dense(shape)
        };
        if self.is_dense() {
            return Some(result);
        }
        // Each new axis must lie within one run of evenly spaced elements. From the innermost on, the
        // axes divide up what is left of the current run.
        let mut runs = self.clone();
        merge_axes(std::slice::from_mut(&mut runs));
        let mut left = 1;
        let mut stride = 1;
        for (axis, &size) in shape.iter().enumerate().rev() {
            if size == 1 {
                continue;
            }
            if left == 1 {
                left = runs.shape.pop()?;
                stride = runs.strides.pop()?;
            }
            if !left.is_multiple_of(size) {
                return None;
            }
            result.strides[axis] = stride;
            left /= size;
            stride *= size;
        }
        Some(result)
    }

    /// Where the `index`th element of the first `axes` axes is, counting in row-major order.
    #[inline]
    pub fn position(&self, axes: usize, mut index: usize) -> usize {
        let mut position = self.offset;
        for axis in (1..axes).rev() {
            position += index % self.shape[axis] * self.strides[axis];
            index /= self.shape[axis];
        }
        if axes > 0 {
            position += index * self.strides[0];
        }
        position
    }
}

/// Rewrites layouts of one shape with as few axes as visit the same elements in the same order, and
/// at least one.
pub fn merge_axes(layouts: &mut [Layout]) {
    let mut kept = 0;
    for axis in 0..layouts[0].rank() {
        let size = layouts[0].shape[axis];
        if size == 1 {
            continue;
        }
        // An axis joins the one before if, in every layout, a step there spans all of this one.
        let joins = kept > 0
            && layouts
                .iter()
                .all(|one| one.strides[kept - 1] == one.strides[axis] * size);
        if !joins {
            kept += 1;
        }
        for layout in &mut *layouts {
            if joins {
                layout.shape[kept - 1] *= size;
            } else {
                layout.shape[kept - 1] = size;
            }
            layout.strides[kept - 1] = layout.strides[axis];
        }
    }
    for layout in layouts {
        layout.shape.truncate(kept);
        layout.strides.truncate(kept);
        if kept == 0 {
            layout.shape.push(1);
            layout.strides.push(1);
        }
    }
}

/// An array to read.
#[derive(Clone)]
pub struct View<'a, T> {
    /// The slice that holds it.
    pub values: &'a [T],
    /// Where in the slice.
    pub layout: Layout,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(layout: &Layout) -> Vec<usize> {
        (0..layout.count())
            .map(|index| layout.position(layout.rank(), index))
            .collect()
    }

    #[test]
    fn a_reshape_is_a_view_only_where_strides_can_say_it() {
        let columns = Layout::dense(&[2, 3, 12]).sliced(2, 4, 4, 1);
        let swapped = Layout::dense(&[2, 3, 4]).permuted(&[1, 0, 2]);
        let repeated = Layout::dense(&[4]).broadcast(&[2, 3, 4]);
        let cases: [(&Layout, &[usize], bool); 7] = [
            (&columns, &[6, 4], true),
            (&columns, &[3, 2, 1, 2, 2], true),
            (&columns, &[2, 12], false),
            (&swapped, &[3, 2, 2, 2], true),
            (&swapped, &[6, 4], false),
            (&repeated, &[6, 4], true),
            (&repeated, &[24], false),
        ];
        for (layout, shape, is_view) in cases {
            let reshaped = layout.reshaped(shape);
            assert_eq!(reshaped.is_some(), is_view, "{layout:?} as {shape:?}");
            if let Some(view) = reshaped {
                assert_eq!(
                    positions(&view),
                    positions(layout),
                    "{layout:?} as {shape:?}"
                );
            }
        }
    }
}
