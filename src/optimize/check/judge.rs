//! Decides whether the two sides of a rule differ by more than the rule says that they may.
//!
//! To round differently is to be about as far from the true result as rounding puts the left side.
//! So the left side is evaluated in `f64`, and then again and again with each value moved by one
//! rounding of its own dtype. How far that moves an element is the yardstick for the right side.

use num_complex::Complex64;

use super::data::Format;
use crate::dim::Sizes;
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::lang::{Op, Rule};
use crate::op::{Kind, NodeId, Primitive, Value};
use crate::random::Random;
use crate::tensor::{DType, Tensor};

/// How many times the effect of the left side's own roundings the right side may be off by.
const ROUNDINGS: f64 = 16.0;

/// How many evaluations with moved values must all move an element less before it is called wrong.
const SAMPLES: usize = 12;

/// Finite numbers in this range, and 0, neither overflow nor underflow in a few steps.
const MILD: std::ops::RangeInclusive<f64> = 1e-3..=10.0;

/// What a form says of its two sides.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Exact,
    /// They differ by rounding, and by this share of the result or of 1, whichever is more.
    Rounds(f64),
}

impl Claim {
    pub fn of(rule: &Rule) -> Self {
        if rule.rounds {
            Self::Rounds(rule.within.unwrap_or(0.0))
        } else {
            Self::Exact
        }
    }
}

/// Whether engines differ on the sign of a zero that this op gives: it picks among equals, or adds
/// up terms from a zero of its own choosing.
pub fn leaves_zero_sign_open(op: &Primitive) -> bool {
    op.kind == Kind::Compute && op.name != "pad" || matches!(op.name, "maximum" | "minimum" | "mod")
}

/// One run of both sides.
pub struct Run<'a> {
    pub graph: &'a Graph,
    pub sides: [NodeId; 2],
    pub inputs: &'a [Tensor],
    pub sizes: &'a Sizes,
}

/// The offset of an element that differs, and how it does.
type Difference = (usize, &'static str);

impl Run<'_> {
    /// How the sides differ by more than `claim` allows, if they do.
    pub fn disagreement(
        &self,
        left: &Tensor,
        right: &Tensor,
        claim: Claim,
    ) -> Result<Option<String>> {
        if left == right {
            return Ok(None);
        }
        if (left.dtype(), left.shape()) != (right.dtype(), right.shape()) {
            return Ok(Some(format!(
                "left is {left}, right is {right}: their types differ"
            )));
        }
        let difference = match claim {
            _ if left.dtype().range().is_some() => {
                right.differing(left)?.first().map(|&at| (at, ""))
            }
            Claim::Exact => self.exact_difference(left, right)?,
            Claim::Rounds(bound) => self.rounded_difference(left, right, bound)?,
        };
        let Some((at, how)) = difference else {
            return Ok(None);
        };
        if left.len() <= 4 {
            return Ok(Some(format!("left is {left}, right is {right}{how}")));
        }
        let [left, right] = [left, right].map(|side| side.show_element(at));
        Ok(Some(format!(
            "at element {at}, left is {left}, right is {right}{how}"
        )))
    }

    fn exact_difference(&self, left: &Tensor, right: &Tensor) -> Result<Option<Difference>> {
        let is_open = |id: &NodeId| match &self.graph.node(*id).op {
            Op::Primitive(op) => leaves_zero_sign_open(op),
            _ => true,
        };
        let signs_count = !self
            .graph
            .needed_by(self.sides, &|_| false)
            .iter()
            .any(is_open);
        let signs = |z: Complex64| [z.re.is_sign_negative(), z.im.is_sign_negative()];
        let mut found = None;
        for (at, (a, b)) in left
            .widen::<Complex64>()?
            .into_iter()
            .zip(right.widen::<Complex64>()?)
            .enumerate()
        {
            if a == b && signs_count && signs(a) != signs(b) {
                found = found.or(Some((
                    at,
                    ": the sign of a zero differs, so the rule needs `(rounds)`",
                )));
            } else if a != b && !(a.is_nan() && b.is_nan()) {
                let far = right.differing(left)?.first().map(|&at| (at, ""));
                return Ok(far.or(Some((
                    at,
                    ": they round differently, so the rule needs `(rounds)`",
                ))));
            }
        }
        Ok(found)
    }

    fn rounded_difference(
        &self,
        left: &Tensor,
        right: &Tensor,
        bound: f64,
    ) -> Result<Option<Difference>> {
        let [a, b] = [left.widen::<Complex64>()?, right.widen::<Complex64>()?];
        if !all_floats(self.inputs, |z| z.is_finite())? {
            // It may change how far a NaN in the data spreads, but some trace must be left.
            return Ok(match a.iter().position(|z| z.is_nan()) {
                Some(at) if b.iter().all(|z| z.is_finite()) => Some((at, ": a NaN is hidden")),
                _ => None,
            });
        }
        let format = Format::of(left.dtype());
        let is_close = |at: usize| {
            a[at] == b[at]
                || (a[at].is_nan() && b[at].is_nan())
                || (a[at].is_finite()
                    && (a[at] - b[at]).norm() <= 4.0 * format.epsilon * a[at].norm())
        };
        let mut suspects: Vec<usize> = (0..a.len()).filter(|&at| !is_close(at)).collect();
        if suspects.is_empty() {
            return Ok(None);
        }
        let Ok(truth) = self.wide_left(None) else {
            // It has an op that only works in its own dtype, so the usual tolerance must do.
            let far = right.differing(left)?.into_iter().find(|&at| {
                a[at].is_finite() && (a[at] - b[at]).norm() > bound * a[at].norm().max(1.0)
            });
            return Ok(far.map(|at| (at, "")));
        };
        // Where the left side overflows, the right side may do better, or as badly in another way.
        // And as the sign of a zero may change, so may that of an infinity.
        let is_infinite = |z: Complex64| !z.is_finite() && !z.is_nan();
        let is_truly_lost = |at: usize| {
            let both_overflow = is_infinite(a[at]) && is_infinite(b[at]);
            !a[at].is_finite() && !truth[at].is_finite() && !both_overflow
        };
        if self.is_mild()?
            && let Some(&at) = suspects.iter().find(|&&at| is_truly_lost(at))
        {
            return Ok(Some((
                at,
                if a[at].is_nan() {
                    ": a NaN is hidden"
                } else {
                    ""
                },
            )));
        }
        suspects.retain(|&at| a[at].is_finite() && truth[at].norm() < format.greatest / 2.0);

        let is_excused = |at: usize, moved: Complex64| {
            let size = truth[at].norm();
            let rounding = (moved - truth[at]).norm() + format.epsilon * size + format.least_normal;
            !moved.is_finite()
                || (b[at] - truth[at]).norm() <= ROUNDINGS * rounding + bound * size.max(1.0)
        };
        suspects.retain(|&at| !is_excused(at, a[at]));
        let mut random = Random::new(0);
        for _ in 0..SAMPLES {
            if suspects.is_empty() {
                break;
            }
            // If moving the values changes a size or makes the run fail, there is no yardstick.
            match self.wide_left(Some(&mut random)) {
                Ok(moved) if moved.len() == a.len() => {
                    suspects.retain(|&at| !is_excused(at, moved[at]))
                }
                _ => return Ok(None),
            }
        }
        if suspects.iter().any(|&at| !b[at].is_finite()) && self.has_infinite_product()? {
            suspects.retain(|&at| b[at].is_finite());
        }
        let how = |at: usize| match b[at].is_finite() {
            false => ": a finite result turns to NaN or infinity",
            true if bound > 0.0 => ": that is not `within` the bound",
            true => ": that is more than rounding",
        };
        Ok(suspects.first().map(|&at| (at, how(at))))
    }

    /// Whether a matrix product or a convolution of the left side, or a multiple of one, is not
    /// finite. To what follows it, that is as an infinity in the data, which may spread.
    fn has_infinite_product(&self) -> Result<bool> {
        let graph = self.graph;
        let mut products = graph.needed_by([self.sides[0]], &|_| false);
        let is_product = |id: NodeId| {
            let op = &graph.node(graph.resolve(id, &|_| false)).op;
            op.is("matmul") || op.is("conv")
        };
        products.retain(|&id| {
            let node = graph.node(id);
            let mut factors = node.args().operands().into_iter();
            is_product(id) || (node.op.is("mul") && factors.any(is_product))
        });
        let values =
            graph.evaluate_nodes(self.inputs, &products, &*crate::onnx::resolver(graph))?;
        Ok(!all_floats(&values, |z| z.is_finite())?)
    }

    fn is_mild(&self) -> Result<bool> {
        let nodes = self.graph.needed_by([self.sides[0]], &|_| false);
        let constants = nodes
            .iter()
            .filter_map(|&id| self.graph.node(id).info.constant.as_deref());
        all_floats(constants.chain(self.inputs), |z| {
            z == Complex64::ZERO || MILD.contains(&z.norm())
        })
    }

    /// The left side with all floats in `f64`. With `jitter`, each is moved as by one rounding.
    fn wide_left(&self, mut jitter: Option<&mut Random>) -> Result<Vec<Complex64>> {
        let graph = self.graph;
        let plain = |id: NodeId| graph.resolve(id, &|_| false).index();
        let unfit = || error!(Unsupported, "an op cannot be evaluated in another dtype");
        let mut values = vec![Value::None; graph.nodes.len()];
        for id in graph.needed_by([self.sides[0]], &|_| false) {
            let node = graph.node(id);
            let (Op::Primitive(op), Some(ty)) = (&node.op, &node.info.ty) else {
                return Err(unfit());
            };
            let mut widen = |leaf: &Value| match leaf {
                Value::Tensor(operand) => Ok(values[plain(*operand)].clone()),
                Value::Dim(dim) => dim.at(self.sizes).map(Value::from).ok_or_else(unfit),
                Value::DType(_) if op.name == "bit-cast" => Err(unfit()),
                Value::DType(dtype) => Ok(widest(*dtype).into()),
                other => Ok(other.clone()),
            };
            let value = match graph.inputs.iter().position(|input| input.node == id) {
                Some(input) => self.inputs[input].clone(),
                None => {
                    let args = node.args.iter().map(|arg| arg.try_map(&mut widen));
                    op.run(&args.collect::<Result<Vec<_>>>()?)?
                }
            };
            let mut value = value.cast(widest(value.dtype()))?;
            let rounds = match op.kind {
                Kind::View | Kind::Move => false,
                // An exponent must stay a whole number.
                Kind::Source if value.len() == 1 => !all_floats([&value], |z| z.re.fract() == 0.0)?,
                _ => true,
            };
            if let Some(random) = jitter.as_deref_mut()
                && rounds
                && ty.dtype.range().is_none()
            {
                value = jittered(&value, Format::of(ty.dtype), random)?;
            }
            values[id.index()] = value.into();
        }
        match &values[plain(self.sides[0])] {
            Value::Array(left) => left.widen(),
            _ => Err(unfit()),
        }
    }
}

fn widest(dtype: DType) -> DType {
    match dtype.range() {
        Some(_) => dtype,
        None if dtype.is_complex() => DType::C128,
        None => DType::F64,
    }
}

fn all_floats<'a>(
    tensors: impl IntoIterator<Item = &'a Tensor>,
    test: impl Fn(Complex64) -> bool,
) -> Result<bool> {
    for tensor in tensors {
        if tensor.dtype().range().is_none() && !tensor.widen()?.into_iter().all(&test) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn jittered(tensor: &Tensor, format: Format, random: &mut Random) -> Result<Tensor> {
    let mut values = tensor.widen::<Complex64>()?;
    for value in values
        .iter_mut()
        .filter(|value| value.is_finite() && **value != Complex64::ZERO)
    {
        let gap = format.epsilon * value.norm().max(format.least_normal);
        value.re += gap * (2.0 * random.unit() - 1.0);
        value.im += gap * (2.0 * random.unit() - 1.0);
    }
    Tensor::narrow(tensor.dtype(), tensor.shape(), &values)
}
