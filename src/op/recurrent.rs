//! Recurrences over time. What does not depend on the step before is left to other ops.
//!
//! A cell takes `inputs` `[time, batch, gates * hidden]`, already multiplied by their weights and
//! biased, `weights` `[hidden, gates * hidden]` for its own output, and a first `state`. It gives
//! `[time + 1, batch, ...]`: that state, and the one after each step. `activations` lists
//! `(list name alpha beta clip)`, as ONNX names and orders them.

use std::ops::{Add, Mul};

use super::Sort::{Bool, List, Tensor as Operand};
use super::{Eval, Infer, Primitive, Type, Value};
use crate::dim::Dim;
use crate::error::{Result, bail, ensure, error};
use crate::tensor::{DType, Element, Tensor, allocate, collect};

/// Evaluates in `f64` or else in `f32`: a net with unusual cells spends its time in these loops.
macro_rules! in_floats {
    ($function:ident) => {
        |call| {
            if call.dtype == DType::F64 {
                $function::<f64>(call)
            } else {
                $function::<f32>(call)
            }
        }
    };
}

pub static OPS: &[Primitive] = &[
    cell(Primitive::new(
        "rnn-states",
        "The states `[time + 1, batch, hidden]` of `h = f(input + h weights)`.",
        &[
            ("inputs", Operand),
            ("weights", Operand),
            ("state", Operand),
            ("activations", List),
        ],
        |call| {
            cell_type(
                call,
                Cell {
                    gates: 1,
                    parts: 1,
                    extra: 0,
                    activations: 1,
                },
            )
        },
        in_floats!(rnn),
    )),
    cell(Primitive::new(
        "gru-states",
        "The states `[time + 1, batch, hidden]` of a GRU with update, reset and new gates. The reset gate \
         scales `h`, or if `late` the new gate's `h weights + bias`.",
        &[
            ("inputs", Operand),
            ("weights", Operand),
            ("state", Operand),
            ("activations", List),
            ("bias", Operand),
            ("late", Bool),
        ],
        |call| {
            cell_type(
                call,
                Cell {
                    gates: 3,
                    parts: 1,
                    extra: 1,
                    activations: 2,
                },
            )
        },
        in_floats!(gru),
    )),
    cell(Primitive::new(
        "lstm-states",
        "The states `[time + 1, batch, 2 * hidden]`, output then cell, of an LSTM with input, output, forget and \
         new gates. The first three have `peepholes`. If `coupled`, it forgets as much as it takes in.",
        &[
            ("inputs", Operand),
            ("weights", Operand),
            ("state", Operand),
            ("activations", List),
            ("peepholes", Operand),
            ("coupled", Bool),
        ],
        |call| {
            cell_type(
                call,
                Cell {
                    gates: 4,
                    parts: 2,
                    extra: 3,
                    activations: 3,
                },
            )
        },
        in_floats!(lstm),
    )),
    Primitive {
        flops: |operands, _| 8.0 * operands[1].iter().product::<f64>() * operands[2][2],
        ..Primitive::new(
            "delta-rule",
            "Linear attention on `[heads, time, ...]`. Each step scales the rows of `state` `[heads, k, v]` by \
             `decay`, adds `key ⊗ (value - erase * keyᵀ state)`, and answers `queries` `[heads, time, n, k]`. \
             Gives `[heads, time * n + k, v]`: the answers, then the last state.",
            &[
                ("queries", Operand),
                ("keys", Operand),
                ("values", Operand),
                ("decay", Operand),
                ("erase", Operand),
                ("state", Operand),
            ],
            delta_type,
            in_floats!(delta_rule),
        )
    },
];

const fn cell(op: Primitive) -> Primitive {
    Primitive {
        flops: |operands, _| 2.0 * operands[0].iter().product::<f64>() * operands[1][0],
        ..op
    }
}

/// The widths of a cell's operands, in multiples of its hidden size, and how many activations it has.
struct Cell {
    gates: i64,
    parts: i64,
    extra: i64,
    activations: usize,
}

/// Requires that an operand has the dtype of the first, and `shape`.
fn expect(call: &mut Infer, at: usize, shape: &[Dim]) -> Result<()> {
    let found = call.ty(at)?;
    let wanted = Type::new(call.ty(0)?.dtype, shape.to_vec());
    let name = call.op.params[at].0;
    let problem = || format!("`{name}` is {found}, where {wanted} is needed");
    ensure!(
        found.dtype == wanted.dtype && found.rank() == wanted.rank(),
        Model,
        "{}",
        problem()
    );
    for (found, wanted) in found.shape.iter().zip(shape) {
        call.require_equal(found, wanted, problem)?;
    }
    Ok(())
}

fn cell_type(call: &mut Infer, cell: Cell) -> Result<Type> {
    let inputs = call.ty(0)?;
    let weights = call.ty(1)?;
    let ([time, batch, _], [hidden, _], true) = (
        &inputs.shape[..],
        &weights.shape[..],
        inputs.dtype.is_float(),
    ) else {
        bail!(
            Model,
            "{inputs} and {weights} are not the inputs and weights of a recurrent cell"
        );
    };
    let count = activations(call.list(3))?.len();
    ensure!(
        count == cell.activations,
        Model,
        "{count} activations are given for {}",
        cell.activations
    );
    expect(call, 0, &[time.clone(), batch.clone(), hidden * cell.gates])?;
    expect(call, 1, &[hidden.clone(), hidden * cell.gates])?;
    expect(call, 2, &[batch.clone(), hidden * cell.parts])?;
    if cell.extra > 0 {
        expect(call, 4, &[hidden * cell.extra])?;
    }
    Ok(Type::new(
        inputs.dtype,
        vec![time + 1, batch.clone(), hidden * cell.parts],
    ))
}

fn delta_type(call: &mut Infer) -> Result<Type> {
    let queries = call.ty(0)?;
    let values = call.ty(2)?;
    let ([heads, time, n, k], [_, _, v], true) = (
        &queries.shape[..],
        &values.shape[..],
        queries.dtype.is_float(),
    ) else {
        bail!(
            Model,
            "{queries} and {values} are not the queries and values of linear attention"
        );
    };
    for (at, width) in [(1, k), (2, v), (3, k), (4, &1.into())] {
        expect(call, at, &[heads.clone(), time.clone(), width.clone()])?;
    }
    expect(call, 5, &[heads.clone(), k.clone(), v.clone()])?;
    Ok(Type::new(
        queries.dtype,
        vec![heads.clone(), time * n + k, v.clone()],
    ))
}

struct Activation {
    function: fn(f64, f64, f64) -> f64,
    alpha: f64,
    beta: f64,
    clip: f64,
    is_sigmoid: bool,
}

impl Activation {
    fn of(&self, x: impl Into<f64>) -> f64 {
        (self.function)(x.into().clamp(-self.clip, self.clip), self.alpha, self.beta)
    }

    /// 1 less its value. Beside 1, a sigmoid has lost the digits that the difference needs.
    fn complement(&self, x: f64) -> f64 {
        if self.is_sigmoid {
            self.of(-x)
        } else {
            1.0 - self.of(x)
        }
    }
}

fn activations(list: &[Value]) -> Result<Vec<Activation>> {
    let read = |item: &Value| {
        let [name, alpha, beta, clip] = item.as_list()? else {
            return None;
        };
        let function: fn(f64, f64, f64) -> f64 = match name.as_text()?.to_lowercase().as_str() {
            "relu" => |x, _, _| if x < 0.0 { 0.0 } else { x },
            "tanh" => |x, _, _| x.tanh(),
            "sigmoid" => |x, _, _| 1.0 / (1.0 + (-x).exp()),
            "affine" => |x, alpha, beta| alpha * x + beta,
            "leakyrelu" => |x, alpha, _| if x < 0.0 { alpha * x } else { x },
            "thresholdedrelu" => |x, alpha, _| if x > alpha { x } else { 0.0 },
            "scaledtanh" => |x, alpha, beta| alpha * (beta * x).tanh(),
            "hardsigmoid" => |x, alpha, beta| (alpha * x + beta).clamp(0.0, 1.0),
            "elu" => |x, alpha, _| if x < 0.0 { alpha * x.exp_m1() } else { x },
            "softsign" => |x, _, _| x / (1.0 + x.abs()),
            "softplus" => |x, _, _| x.max(0.0) + (-x.abs()).exp().ln_1p(),
            _ => return None,
        };
        let clip = clip.as_float().filter(|&clip| clip >= 0.0)?;
        Some(Activation {
            function,
            alpha: alpha.as_float()?,
            beta: beta.as_float()?,
            clip,
            is_sigmoid: name.as_text()?.eq_ignore_ascii_case("sigmoid"),
        })
    };
    let unknown = |item| error!(Unsupported, "the activation {item} is not supported");
    list.iter()
        .map(|item| read(item).ok_or_else(|| unknown(item)))
        .collect()
}

/// Whether a cell's gates are sigmoids and its other activations hyperbolic tangents, with no clip.
pub fn has_usual_activations(list: &[Value]) -> bool {
    list.iter().enumerate().all(|(at, item)| {
        let Some([name, _, _, clip]) = item.as_list() else {
            return false;
        };
        let usual = if at == 0 { "sigmoid" } else { "tanh" };
        name.as_text()
            .is_some_and(|name| name.eq_ignore_ascii_case(usual))
            && clip.as_float() == Some(f64::INFINITY)
    })
}

trait Real: Element + bytemuck::Pod + Into<f64> + Add<Output = Self> + Mul<Output = Self> {
    fn rounded(value: f64) -> Self;
}

impl Real for f32 {
    fn rounded(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn rounded(value: f64) -> Self {
        value
    }
}

/// Adds to `sums` the product of `row` and the matrix whose rows lie `stride` apart in `matrix`.
fn add_product<T: Real>(sums: &mut [T], row: &[T], matrix: &[T], stride: usize) {
    for (&factor, terms) in row.iter().zip(matrix.chunks(stride.max(1))) {
        for (sum, &term) in sums.iter_mut().zip(terms) {
            *sum = *sum + factor * term;
        }
    }
}

/// Runs a cell. `step` gets the gates' inputs, the weights, and a state to advance.
fn unroll<T: Real>(call: &Eval, mut step: impl FnMut(&mut [T], &[T], &mut [T])) -> Result<Tensor> {
    let inputs = call.array(0).cast(T::DTYPE)?;
    let weights = call.array(1).cast(T::DTYPE)?;
    let mut gates = Vec::new();
    let weights = weights.values::<T>();
    let width = call.shape[2];
    let mut states = allocate(call.count())?;
    states.extend_from_slice(&call.array(2).cast(T::DTYPE)?.values::<T>());
    for (row, input) in inputs
        .values::<T>()
        .chunks(inputs.shape()[2].max(1))
        .enumerate()
    {
        input.clone_into(&mut gates);
        let end = states.len();
        states.extend_from_within(row * width..(row + 1) * width);
        step(&mut gates, &weights, &mut states[end..]);
    }
    Tensor::new(&call.shape, states)?.cast(call.dtype)
}

fn rnn<T: Real>(call: &Eval) -> Result<Tensor> {
    let f = &activations(call.list(3))?[0];
    unroll::<T>(call, |gates, weights, h| {
        add_product(gates, h, weights, h.len());
        for (h, gate) in h.iter_mut().zip(gates) {
            *h = T::rounded(f.of(*gate));
        }
    })
}

fn gru<T: Real>(call: &Eval) -> Result<Tensor> {
    let activations = activations(call.list(3))?;
    let bias = call.array(4).cast(T::DTYPE)?.to_vec::<T>()?;
    let f = &activations[0];
    let g = &activations[1];
    let late = call.flag(5);
    let n = bias.len();
    let mut carried = bias.clone();
    unroll::<T>(call, |gates, weights, h| {
        add_product(&mut gates[..2 * n], h, weights, 3 * n);
        let (update, rest) = gates.split_at_mut(n);
        let (reset, new) = rest.split_at_mut(n);
        for (reset, &h) in reset.iter_mut().zip(&*h) {
            *reset = T::rounded(f.of(*reset) * if late { 1.0 } else { h.into() });
        }
        carried.copy_from_slice(&bias);
        add_product(
            &mut carried,
            if late { h } else { reset },
            &weights[2 * n..],
            3 * n,
        );
        for i in 0..n {
            let keep = f.of(update[i]);
            let recurrent = if late {
                reset[i] * carried[i]
            } else {
                carried[i]
            };
            let new = g.of(new[i] + recurrent);
            h[i] = T::rounded(f.complement(update[i].into()) * new + keep * h[i].into());
        }
    })
}

fn lstm<T: Real>(call: &Eval) -> Result<Tensor> {
    let activations = activations(call.list(3))?;
    let peepholes = call.array(4).widen::<f64>()?;
    let f = &activations[0];
    let g = &activations[1];
    let squash = &activations[2];
    let n = peepholes.len() / 3;
    unroll::<T>(call, |gates, weights, state| {
        let (h, cells) = state.split_at_mut(n);
        add_product(gates, h, weights, 4 * n);
        for i in 0..n {
            let gate = |at: usize, cell: f64| {
                f.of(gates[at * n + i].into() + peepholes[at * n + i] * cell)
            };
            let old = cells[i].into();
            let input = gate(0, cells[i].into());
            let forget = if call.flag(5) {
                f.complement(gates[i].into() + peepholes[i] * old)
            } else {
                gate(2, old)
            };
            let cell = forget * old + input * g.of(gates[3 * n + i]);
            cells[i] = T::rounded(cell);
            h[i] = T::rounded(gate(1, cell) * squash.of(cell));
        }
    })
}

fn delta_rule<T: Real>(call: &Eval) -> Result<Tensor> {
    let &[heads, time, n, k] = call.array(0).shape() else {
        unreachable!("`infer` checked")
    };
    let read = |at: usize| call.array(at).cast(T::DTYPE)?.to_vec::<T>();
    let queries = read(0)?;
    let keys = read(1)?;
    let values = read(2)?;
    let decay = read(3)?;
    let erase = read(4)?;
    let states = read(5)?;
    let v = call.shape[2];
    let mut result = collect(call.count(), std::iter::repeat_n(T::zeroed(), call.count()))?;
    for (head, result) in result
        .chunks_mut((call.count() / heads.max(1)).max(1))
        .enumerate()
    {
        let (answers, state) = result.split_at_mut(time * n * v);
        state.copy_from_slice(&states[head * k * v..][..k * v]);
        for step in 0..time {
            let at = head * time + step;
            let key = &keys[at * k..][..k];
            for (row, &decay) in state.chunks_mut(v).zip(&decay[at * k..]) {
                for entry in row {
                    *entry = *entry * decay;
                }
            }
            let mut update = values[at * v..][..v].to_vec();
            if erase[at].into() != 0.0 {
                let against: Vec<T> = key
                    .iter()
                    .map(|&key| key * erase[at] * T::rounded(-1.0))
                    .collect();
                add_product(&mut update, &against, state, v);
            }
            for (row, key) in state.chunks_mut(v).zip(key) {
                add_product(row, &[*key], &update, v);
            }
            for query in 0..n {
                let answer = &mut answers[(step * n + query) * v..][..v];
                add_product(answer, &queries[(at * n + query) * k..][..k], state, v);
            }
        }
    }
    Tensor::new(&call.shape, result)?.cast(call.dtype)
}
