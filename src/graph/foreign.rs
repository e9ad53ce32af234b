//! The results of foreign calls: each with its meaning, or else with what is known of its type.

use super::Builder;
use super::control::{Named, Parameter};
use super::partial::{PartialType, Substitution};
use crate::dim::Dim;
use crate::error::{ErrorKind, Result};
use crate::lang::{self, Foreign};
use crate::op::{Context, NodeId, SIZES, Value};
use crate::tensor::{MAX_RANK, Tensor};

/// An operand of up to this many elements may be one that gives sizes, axes or scales.
const MAX_PROBED: usize = 2 * MAX_RANK;

/// How much of a call's results all engines must agree on for a form to give them. Forms read it as
/// the setting `"agreement"`, and refuse a call that is disputed, which then stays opaque until it runs.
#[derive(Clone, Copy)]
pub enum Agreement {
    Values,
    Sizes,
    /// A run must take a side.
    None,
}

impl From<Agreement> for Value {
    fn from(agreement: Agreement) -> Self {
        match agreement {
            Agreement::Values => "values".into(),
            Agreement::Sizes => "sizes".into(),
            Agreement::None => Self::None,
        }
    }
}

/// What takes the place of the operands that a form needs to know, to see what type it then gives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    /// Nothing does. That gives the type of a call whose values alone are disputed.
    AgreedSizes,
    /// Nothing does, and only the dtype and the rank hold.
    DisputedSizes,
    /// Any integers at all, in the operands from this position on. The sizes that do not depend on
    /// them hold in every run.
    Symbols(usize),
    /// The numbers from 0 up, which will do as axes. Only the dtype and the rank hold.
    Counting,
    /// Ones, which will do as scales and as steps. They also replace known floats, such as a scale
    /// under which a size cannot stay symbolic. Only the dtype and the rank hold.
    Ones,
}

impl Probe {
    fn gives_sizes(self) -> bool {
        matches!(self, Self::AgreedSizes | Self::Symbols(_))
    }

    fn replaces_operands(self) -> bool {
        !matches!(self, Self::AgreedSizes | Self::DisputedSizes)
    }
}

impl Builder {
    /// The outputs of a foreign op by its `op` forms, or `None` if it has none. If they refuse it,
    /// the builder stays as it was.
    pub(crate) fn define(
        &mut self,
        foreign: &Foreign,
        inputs: &[Value],
        agreement: Agreement,
    ) -> Result<Option<Vec<NodeId>>> {
        let mut settings = vec![
            ("outputs".into(), foreign.outputs.into()),
            ("agreement".into(), agreement.into()),
        ];
        if let Some((domain, _)) = foreign.name.rsplit_once('.')
            && foreign.version != 0
        {
            settings.push(("domain".into(), domain.into()));
            settings.push(("opset".into(), foreign.version.into()));
        }
        let outer = std::mem::replace(&mut self.settings, settings);
        let outputs = self.attempt(|builder| lang::define(builder, foreign, inputs));
        self.settings = outer;
        outputs
    }

    /// The meanings of the outputs of `call`, or `None` if it stays opaque until it runs.
    pub(crate) fn meanings(&mut self, call: NodeId) -> Result<Option<Vec<NodeId>>> {
        let node = self.graph().node(call).clone();
        let foreign = node.op.as_foreign().expect("only a foreign call has forms");
        let error = match self.define(foreign, &node.args, Agreement::Values) {
            Ok(meanings) => return Ok(meanings),
            Err(error) => error,
        };
        let mut operands = node.args().operands().into_iter();
        let is_premature = operands.any(|id| self.type_of(id).is_none())
            || matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Limit);
        if is_premature {
            return Ok(None);
        }
        if self.depth() == 0 {
            return Err(error);
        }
        // A body may never run, so its errors wait for a run.
        self.note_failure(call, error);
        Ok(None)
    }

    /// The results of a foreign call. `stated` gives the type of one of which the forms say nothing.
    pub(crate) fn foreign_results(
        &mut self,
        call: NodeId,
        stated: &dyn Fn(usize) -> Option<PartialType>,
    ) -> Result<Vec<NodeId>> {
        if let Some(results) = self.results.get(&call) {
            return Ok(results.clone());
        }
        let node = self.graph().node(call).clone();
        let foreign = node.op.as_foreign().expect("only a foreign call has forms");
        let mut results = Vec::new();
        if let Some(meanings) = self.meanings(call)? {
            for (index, &meaning) in meanings[..foreign.outputs].iter().enumerate() {
                results.push(lang::result_meaning(self, call, index, meaning)?);
            }
        } else {
            let mut probed = self.probe(foreign, &node.args).into_iter();
            for index in 0..foreign.outputs {
                let ty = probed.next().flatten().or_else(|| stated(index));
                results.push(self.partial_result(call, index, ty)?);
            }
        }
        self.results.insert(call, results.clone());
        Ok(results)
    }

    /// A result with no meaning. It binds a new symbol to each size that `ty` leaves open.
    pub(crate) fn partial_result(
        &mut self,
        call: NodeId,
        index: usize,
        ty: Option<PartialType>,
    ) -> Result<NodeId> {
        let Some(ty) = ty else {
            return self.result(call, index, None, None);
        };
        let sizes = ty.shape.into_iter();
        let shape = sizes.map(|size| size.unwrap_or_else(|| self.fresh_symbol()));
        let shape = shape.collect();
        self.result(call, index, Some(ty.dtype), Some(shape))
    }

    /// The types of the outputs of an op whose forms need values that only a run has, such as the
    /// ends of a slice. They come from the forms themselves, so that what follows keeps its meaning.
    fn probe(&self, foreign: &Foreign, inputs: &[Value]) -> Vec<Option<PartialType>> {
        let mut operands = inputs.iter().filter_map(Value::as_tensor);
        if !self.graph().rules.defines(&foreign.name)
            || operands.any(|id| self.type_of(id).is_none())
        {
            return Vec::new();
        }
        [
            Probe::AgreedSizes,
            Probe::Symbols(1),
            Probe::Symbols(0),
            Probe::DisputedSizes,
            Probe::Counting,
            Probe::Ones,
        ]
        .into_iter()
        .find_map(|probe| self.try_probe(foreign, inputs, probe))
        .unwrap_or_default()
    }

    fn try_probe(
        &self,
        foreign: &Foreign,
        inputs: &[Value],
        probe: Probe,
    ) -> Option<Vec<Option<PartialType>>> {
        let operands: Vec<NodeId> = inputs.iter().filter_map(Value::as_tensor).collect();
        let is_replaced = |at: usize| {
            let info = self.info(operands[at]);
            let is_small = info.ty.as_ref().is_some_and(|ty| {
                let count = ty.count().as_size();
                let fits = match probe {
                    Probe::Symbols(first) => at >= first && ty.dtype.is_integer(),
                    _ => probe.replaces_operands(),
                };
                fits && ty.rank() <= 1 && count.is_some_and(|count| count <= MAX_PROBED)
            });
            let is_unknown = info.contents.is_none() && info.constant.is_none();
            let is_float = info.ty.as_ref().is_some_and(|ty| ty.dtype.is_float());
            is_small && (is_unknown || (is_float && probe == Probe::Ones))
        };
        if probe.replaces_operands() && !(0..operands.len()).any(is_replaced) {
            return None;
        }

        // Made-up numbers need not fit the real sizes, so each operand also enters without those.
        let mut parameters: Vec<Parameter> = Vec::new();
        let mut captures: Vec<Named> = Vec::new();
        for &id in &operands {
            let ty = self.type_of(id)?;
            parameters.push(("any", Some(PartialType::of_rank(ty.dtype, ty.rank()))));
            captures.push(("operand", id));
        }
        let opened = self.open(&parameters, &captures, None).ok()?;
        let mut scratch = opened.builder;
        let (without_sizes, exact) = opened.arguments.split_at(operands.len());
        let is_data = |at| at == 0 && self.type_of(operands[0]).is_some_and(|ty| ty.rank() > 0);
        let keeps_sizes = !matches!(probe, Probe::Counting | Probe::Ones);
        let mut stand_ins = Vec::new();
        for (at, &id) in operands.iter().enumerate() {
            stand_ins.push(if is_replaced(at) {
                scratch.stand_in(exact[at], at, probe).ok()?
            } else if keeps_sizes || (!is_data(at) && self.info(id).is_known()) {
                exact[at]
            } else {
                without_sizes[at]
            });
        }
        let mut stand_ins = stand_ins.into_iter();
        let mut replace = |input: &Value| input.as_tensor().and_then(|_| stand_ins.next()).into();
        let inputs: Vec<Value> = inputs.iter().map(&mut replace).collect();

        let agreement = if probe.gives_sizes() {
            Agreement::Sizes
        } else {
            Agreement::None
        };
        let Ok(Some(outputs)) = scratch.define(foreign, &inputs, agreement) else {
            return None;
        };
        let outer = |sizes: &Substitution, id: NodeId| {
            let ty = scratch.type_of(id)?;
            Some(if probe.gives_sizes() {
                sizes.apply_to_type(ty)
            } else {
                PartialType::of_rank(ty.dtype, ty.rank())
            })
        };
        let types = outputs.iter().map(|&id| outer(&opened.outer_sizes, id));
        Some(types.collect())
    }

    /// A tensor of the type of `operand`, whose elements are known.
    fn stand_in(&mut self, operand: NodeId, position: usize, probe: Probe) -> Result<NodeId> {
        let ty = self.type_of(operand).expect("a probed operand has a type");
        let dtype = ty.dtype;
        let shape = ty.static_shape().expect("a probed operand is small");
        let count = shape.iter().product();
        let numbers: Vec<f64> = match probe {
            Probe::Counting => (0..count).map(|number| number as f64).collect(),
            Probe::Ones => vec![1.0; count],
            Probe::AgreedSizes | Probe::DisputedSizes => return Ok(operand),
            Probe::Symbols(_) => {
                // A symbol is never negative, but the difference of two may be.
                let mut integer = |element: usize| {
                    let [above, below] = ["above", "below"].map(|side| {
                        let name = format!("{side} {position} {element}");
                        self.graph_mut().facts.declare(&name.as_str().into());
                        Dim::symbol(&name)
                    });
                    above - below
                };
                let integers: Vec<Dim> = (0..count).map(&mut integer).collect();
                return self.call(SIZES, (dtype, shape, integers));
            }
        };
        self.constant(Tensor::new(&shape, numbers)?.cast(dtype)?)
    }
}
