//! The steps of an LSTM or a GRU, with the usual sigmoids and hyperbolic tangents.
//!
//! Each step multiplies the last outputs by the packed weights, and then opens the gates.

use super::gemm::{Packed, gemm};
use super::math::{sigmoid, tanh};
use super::simd::{Isa, Vector, dispatch};
use super::{Cpu, Epilogue, Matrix, MatrixMut, with_scratch};

/// The work on one unit of one step, in elements of a simple loop.
const WORK: usize = 16;

/// What a step does with its gates, each of which is a run of `hidden` floats.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// Input, output, forget and new gates. The first three have `peepholes`. A state is the output
    /// and then the cell.
    Lstm { peepholes: &'a [f32] },
    /// Update, reset and new gates. The reset gate scales the new one's product, after its `bias`.
    Gru { bias: &'a [f32] },
}

/// Fills `states`, which is `[time + 1, batch, ...]` and holds the first, from `inputs`
/// `[time, batch, gates * hidden]`.
pub fn unroll(
    cpu: &Cpu,
    cell: Cell,
    weights: &Packed,
    inputs: &[f32],
    batch: usize,
    states: &mut [f32],
) {
    let hidden = weights.rows();
    let gates = weights.columns();
    let width = if let Cell::Lstm { .. } = cell {
        2 * hidden
    } else {
        hidden
    };
    assert_eq!(states.len(), (inputs.len() / gates + batch) * width);
    with_scratch(batch * gates, |products| {
        for (time, inputs) in inputs.chunks_exact(batch * gates).enumerate() {
            let (old, new) =
                states[time * batch * width..][..2 * batch * width].split_at_mut(batch * width);
            let outputs = Matrix::strided(old, batch, hidden, width, 1);
            gemm(
                cpu,
                outputs,
                weights,
                MatrixMut::new(products, batch, gates),
                &Epilogue::default(),
            );
            cpu.chunks(
                new,
                cpu.grain(batch, WORK * hidden) * width,
                |offset, new| {
                    for (row, new) in (offset / width..).zip(new.chunks_exact_mut(width)) {
                        let [inputs, products] =
                            [inputs, products].map(|all| &all[row * gates..][..gates]);
                        let step = Step {
                            hidden,
                            inputs,
                            products,
                            old: &old[row * width..][..width],
                        };
                        dispatch!(cpu.level(), isa => step.advance(isa, cell, new));
                    }
                },
            );
        }
    });
}

/// One step of one sequence.
struct Step<'a> {
    hidden: usize,
    inputs: &'a [f32],
    products: &'a [f32],
    old: &'a [f32],
}

impl Step<'_> {
    #[inline(always)]
    fn advance<I: Isa>(&self, isa: I, cell: Cell, new: &mut [f32]) {
        for unit in (0..self.hidden).step_by(I::LANES) {
            let part = |number: usize| number * self.hidden + unit..(number + 1) * self.hidden;
            macro_rules! read {
                ($values:expr, $number:literal) => {
                    isa.load_padded(&$values[part($number)], 0.0)
                };
                (gate $number:literal) => {
                    read!(self.inputs, $number) + read!(self.products, $number)
                };
            }
            match cell {
                Cell::Lstm { peepholes } => {
                    let old = read!(self.old, 1);
                    let input = sigmoid(isa, read!(peepholes, 0).mul_add(old, read!(gate 0)));
                    let forget = sigmoid(isa, read!(peepholes, 2).mul_add(old, read!(gate 2)));
                    let memory = forget.mul_add(old, input * tanh(isa, read!(gate 3)));
                    let output = sigmoid(isa, read!(peepholes, 1).mul_add(memory, read!(gate 1)));
                    isa.store_clipped(output * tanh(isa, memory), &mut new[part(0)]);
                    isa.store_clipped(memory, &mut new[part(1)]);
                }
                Cell::Gru { bias } => {
                    let update = sigmoid(isa, read!(gate 0));
                    let reset = sigmoid(isa, read!(gate 1));
                    let carried = read!(self.products, 2) + read!(bias, 0);
                    let fresh = tanh(isa, reset.mul_add(carried, read!(self.inputs, 2)));
                    let output = update.mul_add(read!(self.old, 0), (-update + 1.0) * fresh);
                    isa.store_clipped(output, &mut new[part(0)]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::{assert_close, cpus, noise};

    /// The state after `old`, by the definition.
    fn plain(cell: Cell, weights: Matrix, inputs: &[f32], old: &[f32]) -> Vec<f32> {
        let n = weights.rows();
        let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
        let product = |at: usize| (0..n).map(|k| old[k] * weights.at(k, at)).sum::<f32>();
        let gate = |at: usize| inputs[at] + product(at);
        let mut new = old.to_vec();
        for i in 0..n {
            match cell {
                Cell::Lstm { peepholes } => {
                    let open = |at: usize, memory: f32| sigmoid(gate(at) + peepholes[at] * memory);
                    let before = old[n + i];
                    new[n + i] =
                        open(2 * n + i, before) * before + open(i, before) * gate(3 * n + i).tanh();
                    new[i] = open(n + i, new[n + i]) * new[n + i].tanh();
                }
                Cell::Gru { bias } => {
                    let fresh =
                        inputs[2 * n + i] + sigmoid(gate(n + i)) * (product(2 * n + i) + bias[i]);
                    new[i] = (1.0 - sigmoid(gate(i))) * fresh.tanh() + sigmoid(gate(i)) * old[i];
                }
            }
        }
        new
    }

    #[test]
    fn cells_match_their_definitions() {
        for [time, batch, hidden] in [[0, 2, 3], [1, 1, 1], [3, 2, 16], [2, 7, 17], [2, 40, 35]] {
            let extra = &noise(3 * hidden, 1);
            for (cell, gates, parts) in [
                (Cell::Lstm { peepholes: extra }, 4, 2),
                (Cell::Gru { bias: extra }, 3, 1),
            ] {
                let weights = noise(gates * hidden * hidden, 2);
                let inputs = noise(time * batch * gates * hidden, 3);
                let weights = Matrix::new(&weights, hidden, gates * hidden);
                let width = parts * hidden;
                let mut expected = noise(batch * width, 4);
                for (row, inputs) in inputs.chunks(gates * hidden).enumerate() {
                    expected.extend(plain(
                        cell,
                        weights,
                        inputs,
                        &expected[row * width..][..width],
                    ));
                }
                for cpu in cpus() {
                    let mut states = expected.clone();
                    states[batch * width..].fill(f32::NAN);
                    unroll(
                        &cpu,
                        cell,
                        &Packed::new(cpu.level(), weights),
                        &inputs,
                        batch,
                        &mut states,
                    );
                    // Sums of 35 terms, in another order, through up to three steps.
                    assert_close(&cpu, &states, &expected, 1e-5, (time, batch, hidden, gates));
                }
            }
        }
    }
}
