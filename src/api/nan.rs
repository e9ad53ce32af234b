//! Finds the node at which a NaN first appears.

use std::fmt;
use std::sync::Arc;

use num_complex::{Complex32, Complex64};

use super::compare::as_written;
use crate::dim::Sizes;
use crate::error::Result;
use crate::graph::Graph;
use crate::op::{NodeId, RESULT};
use crate::tensor::{DType, Tensor};

/// One run keeps about this many bytes of intermediate tensors, so a large model takes several.
const BYTES_PER_RUN: usize = 512 << 20;

/// What a tensor counts as if its size depends on data.
const UNKNOWN_BYTES: usize = 4 << 20;

/// The place that [`Graph::first_nan`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NanOrigin {
    /// The node, by the model's name for it and by its op.
    pub node: String,
    /// The offset of the first NaN in its result.
    pub element: usize,
    /// Whether one of its operands holds an infinity, as after an overflow.
    pub from_infinity: bool,
}

impl fmt::Display for NanOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands = match self.from_infinity {
            true => ", and an operand of it is infinite",
            false => "",
        };
        write!(
            f,
            "the first is element {} of {}{operands}",
            self.element, self.node
        )
    }
}

impl Tensor {
    /// Whether any element is NaN.
    pub fn has_nan(&self) -> bool {
        self.find_float(f64::is_nan).is_some()
    }

    /// Whether any element is not NaN.
    pub(super) fn has_number(&self) -> bool {
        let is_integer = self.dtype().range().is_some();
        !self.is_empty() && (is_integer || self.find_float(|x| !x.is_nan()).is_some())
    }

    /// The offset of the first float, or complex number with a part, that passes `test`.
    fn find_float(&self, test: impl Fn(f64) -> bool) -> Option<usize> {
        match self.dtype() {
            DType::F16 => self.find(|x: half::f16| test(x.into())),
            DType::F32 => self.find(|x: f32| test(x.into())),
            DType::F64 => self.find(test),
            DType::C64 => self.find(|z: Complex32| test(z.re.into()) || test(z.im.into())),
            DType::C128 => self.find(|z: Complex64| test(z.re) || test(z.im)),
            dtype if dtype.is_float() => self.widen().ok()?.into_iter().position(test),
            _ => None,
        }
    }

    fn find<T: bytemuck::Pod>(&self, test: impl Fn(T) -> bool) -> Option<usize> {
        self.values::<T>().iter().position(|&value| test(value))
    }
}

impl Graph {
    /// The first node whose result holds a NaN that may reach an output, when the graph runs on
    /// `inputs` as it was written. It is `None` if no output has one.
    ///
    /// NaNs that the model itself removes, as attention's guard for masked rows does, are passed over.
    pub fn first_nan<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Option<NanOrigin>> {
        let signature = self.signature();
        let tensors = signature.arrange(inputs)?;
        let sizes = signature.bind(&tensors)?;
        let findings = self.survey(&tensors, &sizes)?;

        // Walk back from the outputs, only through tensors that hold a NaN.
        let has_nan = |id: &NodeId| findings[id.index()].nan.is_some();
        let mut reaches = vec![false; self.nodes.len()];
        for (_, id) in &self.outputs {
            reaches[id.index()] = has_nan(id);
        }
        let mut first = None;
        for id in self.ids().rev() {
            if reaches[id.index()] {
                first = Some(id);
                for operand in self.tensor_operands(id).into_iter().filter(has_nan) {
                    reaches[operand.index()] = true;
                }
            }
        }
        let Some(id) = first else { return Ok(None) };
        let is_infinite = |operand: &NodeId| findings[operand.index()].has_infinity;
        Ok(Some(NanOrigin {
            node: self.describe(self.maker(id)),
            element: findings[id.index()].nan.unwrap_or_default(),
            from_infinity: self.tensor_operands(id).iter().any(is_infinite),
        }))
    }

    /// The node that computes a tensor: for a foreign result, its call.
    fn maker(&self, id: NodeId) -> NodeId {
        let node = self.node(id);
        match node.op.is(RESULT) {
            true => node.args().tensor(0),
            false => id,
        }
    }

    fn tensor_operands(&self, id: NodeId) -> Vec<NodeId> {
        self.node(self.maker(id)).args().operands().to_vec()
    }

    /// Looks into every tensor of the model that may hold floats.
    fn survey(&self, inputs: &[Tensor], sizes: &Sizes) -> Result<Vec<Finding>> {
        let mut batches = vec![Vec::new()];
        let mut bytes = 0;
        for id in self.live(&|_| true) {
            let ty = self.ty(id);
            let is_call = self.node(id).op.as_foreign().is_some();
            if is_call || ty.is_some_and(|ty| ty.dtype.range().is_some()) {
                continue;
            }
            if bytes > BYTES_PER_RUN {
                batches.push(Vec::new());
                bytes = 0;
            }
            bytes += match ty.and_then(|ty| Some((ty.dtype, ty.shape_at(sizes)?))) {
                Some((dtype, shape)) => dtype.size() * shape.iter().product::<usize>(),
                None => UNKNOWN_BYTES,
            };
            batches.last_mut().expect("there is a batch").push(id);
        }

        let mut findings = vec![Finding::default(); self.nodes.len()];
        for batch in batches {
            let opened = Self {
                outputs: batch.iter().map(|&id| (Arc::from(""), id)).collect(),
                ..self.clone()
            };
            let names = self.inputs.iter().map(|input| &input.name);
            let values = as_written(&opened)?.run(names.zip(inputs.iter().cloned()))?;
            for (id, value) in batch.into_iter().zip(values) {
                findings[id.index()] = Finding {
                    nan: value.find_float(f64::is_nan),
                    has_infinity: value.find_float(f64::is_infinite).is_some(),
                };
            }
        }
        Ok(findings)
    }
}

/// What one tensor holds besides finite numbers.
#[derive(Clone, Default)]
struct Finding {
    /// The offset of its first NaN.
    nan: Option<usize>,
    has_infinity: bool,
}
