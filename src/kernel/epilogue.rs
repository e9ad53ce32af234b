//! What happens to a tile of a product or a convolution while it is still in the cache.

use super::simd::Isa;
use super::{Activation, Matrix, MatrixMut};

/// What a stage of an epilogue adds or multiplies by.
#[derive(Clone, Copy)]
pub enum Terms<'a> {
    Number(f32),
    /// One value for each column.
    Row(&'a [f32]),
    /// One value for each element, in dense rows.
    Whole(Matrix<'a>),
}

/// One elementwise op of an epilogue.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Activate(Activation),
    Add(Terms<'a>),
    Multiply(Terms<'a>),
}

/// Elementwise ops over an output whose columns are features or channels. Most start with a bias, a
/// residual and an activation, which kernels apply to their sums in registers.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each column.
    pub bias: Option<&'a [f32]>,
    /// One value for each element, in dense rows.
    pub residual: Option<Matrix<'a>>,
    pub activation: Activation,
    /// What comes after the activation.
    pub rest: Stages<'a>,
}

/// Stages of an epilogue, for a part of the output.
#[derive(Clone, Copy, Default)]
pub struct Stages<'a> {
    stages: &'a [Stage<'a>],
    /// Where the part starts.
    row: usize,
    column: usize,
}

impl<'a> Epilogue<'a> {
    /// The epilogue that applies `stages` in order.
    pub fn of(mut stages: &'a [Stage<'a>]) -> Self {
        let mut epilogue = Self::default();
        if let [Stage::Add(Terms::Row(bias)), rest @ ..] = stages {
            epilogue.bias = Some(bias);
            stages = rest;
        }
        if let [Stage::Add(Terms::Whole(residual)), rest @ ..] = stages {
            epilogue.residual = Some(*residual);
            stages = rest;
        }
        if let [Stage::Activate(activation), rest @ ..] = stages {
            epilogue.activation = *activation;
            stages = rest;
        }
        epilogue.rest.stages = stages;
        epilogue
    }

    /// The epilogue of the part of the output that starts at `row` and `column`.
    #[inline]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        let part = |all: Matrix<'a>| all.part(row..all.rows(), column..all.columns());
        Self {
            bias: self.bias.map(|bias| &bias[column..]),
            residual: self.residual.map(part),
            activation: self.activation,
            rest: self.rest.starting_at(row, column),
        }
    }

    /// Finishes `tile`, which starts at the first row and column of this epilogue.
    #[inline(always)]
    pub fn apply<I: Isa>(&self, isa: I, tile: &mut MatrixMut) {
        for row in 0..tile.rows() {
            let values = tile.row(row);
            let residual = self.residual.map(|residual| residual.row(row));
            for terms in [self.bias, residual].into_iter().flatten() {
                combine(values, terms, |value, term| value + term);
            }
        }
        self.activation.apply(isa, tile);
        self.rest.apply(isa, tile);
    }
}

impl Stages<'_> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    /// Removes the first stage if it is a clamp, and gives its bounds.
    pub fn take_clamp(&mut self) -> Option<[f32; 2]> {
        let [Stage::Activate(Activation::Clamp(low, high)), rest @ ..] = self.stages else {
            return None;
        };
        self.stages = rest;
        Some([*low, *high])
    }

    /// The stages for the part of this part that starts at `row` and `column`.
    #[inline(always)]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self {
            stages: self.stages,
            row: self.row + row,
            column: self.column + column,
        }
    }

    /// Applies them to `tile`, which starts where their part does.
    #[inline]
    pub fn apply<I: Isa>(&self, isa: I, tile: &mut MatrixMut) {
        isa.enter(
            #[inline(always)]
            || {
                for stage in self.stages {
                    match *stage {
                        Stage::Activate(activation) => activation.apply(isa, tile),
                        Stage::Add(terms) => self.update(tile, terms, |x, term| x + term),
                        Stage::Multiply(terms) => self.update(tile, terms, |x, term| x * term),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn update(&self, tile: &mut MatrixMut, terms: Terms, op: impl Fn(f32, f32) -> f32 + Copy) {
        let tile = &mut match terms {
            Terms::Number(_) => tile.flattened(),
            _ => tile.part(0..tile.rows(), 0..tile.columns()),
        };
        for row in 0..tile.rows() {
            let values = tile.row(row);
            match terms {
                Terms::Number(term) => {
                    for value in values {
                        *value = op(*value, term);
                    }
                }
                Terms::Row(terms) => combine(values, &terms[self.column..], op),
                Terms::Whole(terms) => {
                    combine(values, &terms.row(self.row + row)[self.column..], op)
                }
            }
        }
    }
}

/// Sets each of `values` to `op` of it and the term in its place.
#[inline(always)]
fn combine(values: &mut [f32], terms: &[f32], op: impl Fn(f32, f32) -> f32) {
    let terms = &terms[..values.len()];
    for (value, &term) in values.iter_mut().zip(terms) {
        *value = op(*value, term);
    }
}
