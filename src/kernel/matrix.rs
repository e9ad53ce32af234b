//! Borrowed matrices of floats. Bounds are checked when one is made, so loops may trust them.

use std::marker::PhantomData;
use std::ops::Range;

/// Elements from the first of a matrix to just past its last.
fn span(rows: usize, columns: usize, row_stride: usize, column_stride: usize) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    let last_row = (rows - 1).saturating_mul(row_stride);
    last_row
        .saturating_add((columns - 1).saturating_mul(column_stride))
        .saturating_add(1)
}

/// A matrix to read, with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// Rows that follow one another with no gap.
    #[inline]
    pub fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns, 1)
    }

    /// Element `(row, column)` is `values[row * row_stride + column * column_stride]`.
    #[inline]
    pub fn strided(
        values: &'a [f32],
        rows: usize,
        columns: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Self {
        assert!(span(rows, columns, row_stride, column_stride) <= values.len());
        Self {
            values,
            rows,
            columns,
            row_stride,
            column_stride,
        }
    }

    /// How many rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Elements from one row to the next.
    #[inline]
    pub fn row_stride(&self) -> usize {
        self.row_stride
    }

    /// Elements from one column to the next.
    #[inline]
    pub fn column_stride(&self) -> usize {
        self.column_stride
    }

    /// Whether the elements of each row are adjacent.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.column_stride == 1 || self.columns <= 1
    }

    /// The first element's address.
    #[inline]
    pub fn as_ptr(&self) -> *const f32 {
        self.values.as_ptr()
    }

    /// Its memory from the first element on.
    #[inline]
    pub fn values(&self) -> &'a [f32] {
        self.values
    }

    /// One element.
    #[inline]
    pub fn at(&self, row: usize, column: usize) -> f32 {
        self.values[row * self.row_stride + column * self.column_stride]
    }

    /// One row, whose elements must be adjacent.
    #[inline]
    pub fn row(&self, row: usize) -> &'a [f32] {
        assert!(self.has_dense_rows());
        if self.columns == 0 {
            &[]
        } else {
            &self.values[row * self.row_stride..][..self.columns]
        }
    }

    /// The same elements with rows and columns swapped.
    #[inline]
    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    /// A rectangle of it.
    #[inline]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = rows.start * self.row_stride + columns.start * self.column_stride;
        let values = self.values.get(start..).unwrap_or_default();
        Self {
            values,
            rows: rows.len(),
            columns: columns.len(),
            ..self
        }
    }
}

/// A matrix to write. The elements of a row are adjacent, and the gaps between rows may belong to
/// another matrix.
pub struct MatrixMut<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    row_stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it stands for a `&mut [f32]` of each row.
unsafe impl Send for MatrixMut<'_> {}
// SAFETY: no safe method reaches the elements through `&self`.
unsafe impl Sync for MatrixMut<'_> {}

impl<'a> MatrixMut<'a> {
    /// Rows that follow one another with no gap.
    #[inline]
    pub fn new(values: &'a mut [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns)
    }

    /// Row `row` starts at `values[row * row_stride]`.
    #[inline]
    pub fn strided(values: &'a mut [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(span(rows, columns, row_stride, 1) <= values.len());
        assert!(rows <= 1 || columns <= row_stride);
        Self {
            start: values.as_mut_ptr(),
            rows,
            columns,
            row_stride,
            borrow: PhantomData,
        }
    }

    /// How many rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Elements from one row to the next.
    #[inline]
    pub fn row_stride(&self) -> usize {
        self.row_stride
    }

    /// The first element's address.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut f32 {
        self.start
    }

    /// One row.
    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows);
        let start = self.start.wrapping_add(row * self.row_stride);
        // SAFETY: `strided` checked that every row lies in the borrowed slice.
        unsafe { std::slice::from_raw_parts_mut(start, self.columns) }
    }

    /// A rectangle of it.
    #[inline]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        // SAFETY: the result borrows `self` exclusively.
        unsafe { self.alias(rows, columns) }
    }

    /// The same elements, as one row if there are no gaps between its own.
    #[inline]
    pub fn flattened(&mut self) -> MatrixMut<'_> {
        let mut whole = self.part(0..self.rows, 0..self.columns);
        if whole.row_stride == whole.columns {
            whole.columns *= whole.rows;
            whole.rows = whole.rows.min(1);
        }
        whole
    }

    /// A rectangle of it, for one of several tasks.
    ///
    /// # Safety
    /// No two rectangles that are alive at once may overlap.
    #[inline]
    pub unsafe fn alias(&self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = self
            .start
            .wrapping_add(rows.start * self.row_stride + columns.start);
        MatrixMut {
            start,
            rows: rows.len(),
            columns: columns.len(),
            ..*self
        }
    }
}
