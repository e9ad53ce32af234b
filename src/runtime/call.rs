//! What a kernel sees of one run: its operands under any strides, and the sizes.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::value::{Operand, reserve};
use crate::dim::{Dim, Sizes};
use crate::error::{Result, error};
use crate::kernel::copy::{copy, gather};
use crate::kernel::{Axes, Buffer, Cpu, Layout, View};

/// Buffers that steps borrow for a moment. A stack, so that a warm run finds each large enough.
pub type Spares = RefCell<Vec<Buffer<u8>>>;

pub struct Call<'a> {
    pub cpu: &'a Cpu,
    /// The shape of the result.
    pub shape: &'a [usize],
    pub operands: &'a [Operand<'a>],
    pub(super) sizes: &'a Sizes,
    pub(super) spares: &'a Spares,
}

impl<'a> Call<'a> {
    /// The value of a dim in this run.
    pub fn int(&self, dim: &Dim) -> Result<i64> {
        dim.at(self.sizes)
            .ok_or_else(|| error!(Run, "the size {dim} has no value"))
    }

    /// The value of a dim that the op's constraints keep from being negative.
    pub fn size(&self, dim: &Dim) -> Result<usize> {
        size_at(dim, self.sizes)
    }

    pub fn layout(&self, at: usize) -> &'a Layout {
        &self.operands[at].value.layout
    }

    /// An operand where it lies. `T` has the size of its dtype.
    pub fn view<T: Pod>(&self, at: usize) -> View<'a, T> {
        self.operands[at].view()
    }

    /// The order of its axes in which an operand can be read without a copy, or else row-major order.
    pub fn order(&self, at: usize) -> Axes<usize> {
        let layout = self.layout(at);
        storage_order(layout).unwrap_or_else(|| (0..layout.rank()).collect())
    }

    /// The axes of the result in row-major order, but with `last` at the end.
    pub fn order_ending_with(&self, last: &[usize]) -> Axes<usize> {
        let mut order: Axes<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|axis| last.contains(axis));
        order
    }

    /// For an elementwise step, the order in which to store its result, and the layout of each
    /// operand as it is broadcast and read in that order.
    pub fn broadcast_operands(&self) -> (Axes<usize>, SmallVec<[Layout; 4]>) {
        let mut layouts = SmallVec::<[Layout; 4]>::new();
        for operand in self.operands {
            layouts.push(operand.value.layout.broadcast(self.shape));
        }
        // The result is stored like the first operand that fills it, so channels stay last.
        match layouts.iter().find_map(storage_order) {
            Some(order) if !order.is_sorted() => {
                for layout in &mut layouts {
                    *layout = layout.permuted(&order);
                }
                (order, layouts)
            }
            _ => ((0..self.shape.len()).collect(), layouts),
        }
    }

    /// An operand in row-major order. It is copied only if it does not lie so.
    pub fn dense<T: Pod + Send + Sync>(&self, at: usize) -> Result<Dense<'a, T>> {
        self.densify(self.view(at))
    }

    /// An operand in the row-major order of its axes as `order` lists them.
    pub fn dense_in<T: Pod + Send + Sync>(
        &self,
        at: usize,
        order: &[usize],
    ) -> Result<Dense<'a, T>> {
        self.densify(View {
            layout: self.layout(at).permuted(order),
            ..self.view(at)
        })
    }

    /// Some rows of an operand of floats, where its last axis is a row.
    pub fn rows(&self, at: usize, picked: &[usize]) -> Result<Spare<'a, f32>> {
        let shape = &self.layout(at).shape;
        let (&columns, outer) = shape.split_last().expect("the operand has rows");
        let mut rows = self.spare(picked.len() * columns)?;
        let sizes = (outer.iter().product(), columns);
        gather(self.cpu, &self.dense(at)?, sizes, picked, &mut rows);
        Ok(rows)
    }

    /// The elements of `view` in row-major order.
    pub fn densify<T: Pod + Send + Sync>(&self, view: View<'a, T>) -> Result<Dense<'a, T>> {
        let count = view.layout.count();
        if view.layout.is_dense() {
            return Ok(Dense::InPlace(&view.values[view.layout.offset..][..count]));
        }
        let mut copied = self.spare(count)?;
        copy(
            self.cpu,
            &view,
            &mut copied,
            &Layout::dense(&view.layout.shape),
        );
        Ok(Dense::Copied(copied))
    }

    /// `count` elements of scratch memory, holding whatever was left there.
    pub fn spare<T: Pod>(&self, count: usize) -> Result<Spare<'a, T>> {
        let mut buffer = self.spares.borrow_mut().pop().unwrap_or_default();
        reserve(&mut buffer, count.saturating_mul(size_of::<T>()))?;
        Ok(Spare {
            buffer,
            count,
            home: self.spares,
            element: std::marker::PhantomData,
        })
    }
}

pub(super) fn size_at(dim: &Dim, sizes: &Sizes) -> Result<usize> {
    let size = dim.at(sizes).and_then(|size| size.try_into().ok());
    size.ok_or_else(|| error!(Run, "the size {dim} has no value"))
}

/// The layout of an array of `shape` that is stored with its axes in `order`, the outermost first.
pub fn stored_as(shape: &[usize], order: &[usize]) -> Layout {
    let mut layout = Layout::dense(shape);
    let mut stride = 1;
    for &axis in order.iter().rev() {
        layout.strides[axis] = stride;
        stride *= shape[axis];
    }
    layout
}

/// The order in which the axes of `layout` are stored, if it has no gaps or repeats in that order.
fn storage_order(layout: &Layout) -> Option<Axes<usize>> {
    let mut order: Axes<usize> = (0..layout.rank()).collect();
    if !layout.is_dense() {
        order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
    }
    if layout.permuted(&order).is_dense() {
        Some(order)
    } else {
        None
    }
}

/// Scratch memory, which goes back to the workspace when it is dropped.
pub struct Spare<'a, T> {
    buffer: Buffer<u8>,
    count: usize,
    home: &'a Spares,
    element: std::marker::PhantomData<T>,
}

impl<T: Pod> Deref for Spare<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.buffer[..self.count * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Spare<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.buffer[..self.count * size_of::<T>()])
    }
}

impl<T> Drop for Spare<'_, T> {
    fn drop(&mut self) {
        self.home
            .borrow_mut()
            .push(std::mem::take(&mut self.buffer));
    }
}

/// Elements in row-major order.
pub enum Dense<'a, T> {
    InPlace(&'a [T]),
    Copied(Spare<'a, T>),
}

impl<T: Pod> Deref for Dense<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::InPlace(values) => values,
            Self::Copied(values) => values,
        }
    }
}
