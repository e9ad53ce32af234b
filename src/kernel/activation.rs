//! The functions of one float that a kernel can apply to its own output.

use super::simd::Isa;
use super::{MatrixMut, math};

/// Defines [`Activation`] from the list of those that are ops of their own. Each has the name of its
/// op, its function of a vector, and what it takes for an element, in the arithmetic of a product.
macro_rules! activations {
    ($($variant:ident: $name:literal, $function:path, $flops:literal;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub enum Activation {
            #[default]
            Identity,
            /// `min(max(x, low), high)`.
            Clamp(f32, f32),
            /// A leaky ReLU of this slope.
            Leaky(f32),
            $($variant,)*
        }

        impl Activation {
            /// Those that are ops of their own.
            pub const NAMED: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    Self::Identity => "identity",
                    Self::Clamp(..) => "clip",
                    Self::Leaky(_) => "leaky-relu",
                    $(Self::$variant => $name,)*
                }
            }

            /// The arithmetic of a product that takes as long as it does for one element.
            pub fn flops(self) -> f64 {
                match self {
                    Self::Identity => 0.0,
                    Self::Clamp(..) | Self::Leaky(_) => 2.0,
                    $(Self::$variant => $flops,)*
                }
            }

            /// Applies it to every element of `tile`.
            #[inline]
            pub fn apply<I: Isa>(self, isa: I, tile: &mut MatrixMut) {
                let isa = isa.paired();
                match self {
                    Self::Identity => {}
                    Self::Clamp(low, high) => {
                        update(isa, tile, #[inline(always)] |x| math::clamp(isa, x, low, high));
                    }
                    Self::Leaky(slope) => {
                        update(isa, tile, #[inline(always)] |x| math::leaky(isa, x, isa.splat(slope)));
                    }
                    $(Self::$variant => update(isa, tile, #[inline(always)] |x| $function(isa, x)),)*
                }
            }
        }
    };
}

activations! {
    Relu: "relu", math::relu, 1.0;
    Sigmoid: "sigmoid", math::sigmoid, 40.0;
    Tanh: "tanh", math::tanh, 48.0;
    Silu: "silu", math::silu, 40.0;
    HardSwish: "hard-swish", math::hard_swish, 4.0;
    Gelu: "gelu", math::gelu, 48.0;
    GeluTanh: "gelu-tanh", math::gelu_tanh, 48.0;
}

impl Activation {
    /// The activation that is the op called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().copied().find(|one| one.name() == name)
    }
}

#[inline(always)]
fn update<I: Isa>(isa: I, tile: &mut MatrixMut, function: impl Fn(I::Vector) -> I::Vector + Copy) {
    let mut tile = tile.flattened();
    isa.enter(
        #[inline(always)]
        || {
            for row in 0..tile.rows() {
                isa.update(tile.row(row), function);
            }
        },
    );
}

#[cfg(test)]
mod tests {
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
        let others = [Activation::Clamp(-1.0, 6.0), Activation::Leaky(0.25)];
        for &activation in Activation::NAMED.iter().chain(&others) {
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
