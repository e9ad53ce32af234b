//! What happens to a tile of a product or a convolution while it is still in the cache.

use super::simd::Isa;
use super::{Matrix, MatrixMut, math};

/// A function of one float that a kernel can apply to its own output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, low), high)`.
    Clamp(f32, f32),
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// GELU with the error function.
    Gelu,
    /// GELU with the hyperbolic tangent.
    GeluTanh,
}

impl Activation {
    /// Those that are ops of their own.
    pub const NAMED: [Self; 7] = [
        Self::Relu,
        Self::Sigmoid,
        Self::Tanh,
        Self::Silu,
        Self::HardSwish,
        Self::Gelu,
        Self::GeluTanh,
    ];

    /// The name of the op.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Relu => "relu",
            Self::Clamp(..) => "clip",
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "tanh",
            Self::Silu => "silu",
            Self::HardSwish => "hard-swish",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu-tanh",
        }
    }

    /// Applies it to every element of `tile`.
    #[inline]
    pub fn apply<I: Isa>(self, isa: I, tile: &mut MatrixMut) {
        let isa = isa.paired();
        macro_rules! each {
            ($x:ident => $result:expr) => {
                isa.enter(
                    #[inline(always)]
                    || {
                        for row in 0..tile.rows() {
                            isa.update(
                                tile.row(row),
                                #[inline(always)]
                                |$x| $result,
                            );
                        }
                    },
                )
            };
        }
        match self {
            Self::Identity => {}
            Self::Relu => each!(x => math::relu(isa, x)),
            Self::Clamp(low, high) => each!(x => math::clamp(isa, x, low, high)),
            Self::Sigmoid => each!(x => math::sigmoid(isa, x)),
            Self::Tanh => each!(x => math::tanh(isa, x)),
            Self::Silu => each!(x => math::silu(isa, x)),
            Self::HardSwish => each!(x => math::hard_swish(isa, x)),
            Self::Gelu => each!(x => math::gelu(isa, x)),
            Self::GeluTanh => each!(x => math::gelu_tanh(isa, x)),
        }
    }
}

/// `activation(x + bias + residual)`, over an output whose columns are features or channels.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each column.
    pub bias: Option<&'a [f32]>,
    /// One value for each element, in dense rows.
    pub residual: Option<Matrix<'a>>,
    /// Applied last.
    pub activation: Activation,
}

impl Epilogue<'_> {
    /// The epilogue of the part of the output that starts at `row` and `column`.
    #[inline]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self {
            bias: self.bias.map(|bias| &bias[column..]),
            residual: self
                .residual
                .map(|all| all.part(row..all.rows(), column..all.columns())),
            ..self
        }
    }

    /// Finishes `tile`, which starts at the first row and column of this epilogue.
    #[inline(always)]
    pub fn apply<I: Isa>(&self, isa: I, tile: &mut MatrixMut) {
        for row in 0..tile.rows() {
            let values = tile.row(row);
            let residual = self.residual.map(|residual| residual.row(row));
            for terms in [self.bias, residual].into_iter().flatten() {
                let terms = &terms[..values.len()];
                values
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(value, term)| *value += term);
            }
        }
        self.activation.apply(isa, tile);
    }
}

#[cfg(test)]
mod tests {
    use super::Activation::*;
    use super::*;
    use crate::kernel::simd::dispatch;
    use crate::kernel::testing::{activate, assert_close, cpus};

    #[test]
    fn activations_match_their_definitions() {
        let mut inputs: Vec<f32> = (-12_000..12_000).map(|step| step as f32 / 997.0).collect();
        for extreme in [
            1e-40,
            1e-20,
            88.0,
            200.0,
            1e20,
            f32::MAX,
            f32::INFINITY,
            f32::NAN,
        ] {
            inputs.extend([extreme, -extreme]);
        }
        for activation in [
            Relu,
            Clamp(-1.0, 6.0),
            Sigmoid,
            Tanh,
            Silu,
            HardSwish,
            Gelu,
            GeluTanh,
        ] {
            let expected: Vec<f32> = inputs.iter().map(|&x| activate(activation, x)).collect();
            for cpu in cpus() {
                let mut actual = inputs.clone();
                let mut tile = MatrixMut::new(&mut actual, 1, inputs.len());
                dispatch!(cpu.level(), isa => activation.apply(isa, &mut tile));
                // A few roundings of a gate near 1, times an input of up to 6.
                assert_close(&cpu, &actual, &expected, 1.5e-6, activation);
            }
        }
    }
}
