//! Turns an ONNX model of `f32` into one that computes in `f16` wherever its numbers fit.
//!
//! Products and convolutions go to halves, and the light ops that follow stay there. What is left
//! keeps `f32`: the ops that square, sum or exponentiate, those that touch a number too large or too
//! small for a half, and whatever does not come from a half at all, such as arithmetic on sizes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Compiler;
use crate::error::{Result, ensure};
use crate::graph::{Builder, Graph, Replay};
use crate::lang::Foreign;
use crate::onnx::schema::{Schema, ValueType, standard_name};
use crate::op::{NodeId, Value};
use crate::random::Random;
use crate::tensor::{DType, Tensor};

/// The ops that hold a model's weights.
const HEAVY: &[&str] = &[
    "Attention",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "GRU",
    "Gemm",
    "LSTM",
    "MatMul",
    "RNN",
];

/// The ops that follow their operands into halves.
const LIGHT: &[&str] = &[
    "Abs",
    "Add",
    "AveragePool",
    "BatchNormalization",
    "Clip",
    "Concat",
    "DepthToSpace",
    "Div",
    "Elu",
    "Erf",
    "Expand",
    "Flatten",
    "Gather",
    "Gelu",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GroupNormalization",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "InstanceNormalization",
    "LayerNormalization",
    "LeakyRelu",
    "MaxPool",
    "Mul",
    "Neg",
    "PRelu",
    "Pad",
    "RMSNormalization",
    "Relu",
    "Reshape",
    "Resize",
    "Shape",
    "Sigmoid",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Sub",
    "Tanh",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
];

/// The ops whose results are ordinary though an operand may be huge, as a mask is.
const BOUNDING: &[&str] = &[
    "Attention",
    "Clip",
    "Max",
    "Min",
    "Sigmoid",
    "Softmax",
    "Tanh",
];

/// The greatest half, and the least that has all its digits.
const GREATEST: f32 = 65504.0;
const LEAST: f32 = 6.1e-5;

/// How much larger a tensor may be on real inputs than on the trial's.
const HEADROOM: f32 = 16.0;

/// What each size is in a trial on made-up inputs, or the least above that the model allows.
const TRIAL_SIZE: i64 = 8;

/// A constant table with this many elements counts as weights, as an embedding does.
const MIN_TABLE: usize = 1024;

/// What [`Graph::to_f16`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Halved {
    /// The model, with the same inputs and outputs.
    pub graph: Graph,
    /// Sentences that say what kept `f32` for fear of overflow, and what could not be found out.
    pub notes: Vec<String>,
}

impl Graph {
    /// This ONNX model with its weights and its arithmetic in `f16`, but for what would overflow.
    ///
    /// That is judged by the constants, and by a run on made-up inputs and on `inputs`, if there are
    /// any. The graph must be one of ONNX's ops: loaded from a file, or optimized for that target.
    pub fn to_f16(&self, inputs: &[(String, Tensor)]) -> Result<Halved> {
        ensure!(
            crate::onnx::is_lowered(self),
            Target,
            "only a graph of ONNX's ops can be converted to f16; optimize it for an opset first"
        );
        let mut notes = Vec::new();
        let mut large = FxHashSet::default();
        match self.large_on_made_up_inputs() {
            Ok(found) => large.extend(found),
            Err(error) if inputs.is_empty() => notes.push(format!(
                "only constants were checked for overflow, as the model does not run on made-up inputs: {error}"
            )),
            Err(_) => {}
        }
        if !inputs.is_empty() {
            let found = self.large_tensors(inputs);
            large.extend(found.map_err(|error| error.at("the model fails on the given inputs"))?);
        }
        let mut conversion = Conversion {
            opset: crate::onnx::opset(self),
            kept: 0,
        };
        let graph =
            self.rebuild(|builder, inputs| conversion.convert(builder, self, inputs, large))?;
        if conversion.kept > 0 {
            notes.push(format!(
                "{} of the nodes stay in f32, as f16 would not hold their numbers",
                conversion.kept
            ));
        }
        Ok(Halved { graph, notes })
    }

    /// [`Self::large_tensors`] on made-up inputs. If equal sizes will not do, each is tried at twice the
    /// others, as a mask is as long as a cache and the new tokens together.
    fn large_on_made_up_inputs(&self) -> Result<Vec<NodeId>> {
        let trial = |doubled: Option<&str>| {
            let mut size = |name: &str| {
                if doubled == Some(name) {
                    2 * TRIAL_SIZE
                } else {
                    TRIAL_SIZE
                }
            };
            let sizes = self.sizes_near(Default::default(), &mut size)?;
            self.large_tensors(&self.inputs_at(&sizes, &mut Random::new(0))?)
        };
        trial(None).or_else(|error| {
            let names = self.input_symbols();
            names
                .iter()
                .find_map(|name| trial(Some(name)).ok())
                .ok_or(error)
        })
    }

    /// The tensors that come near the end of `f16` in a run on `inputs`.
    fn large_tensors(&self, inputs: &[(String, Tensor)]) -> Result<Vec<NodeId>> {
        let mut tensors = self.live(&|_| true);
        tensors.retain(|&id| is_f32(self, id) && !self.node(id).info.foldable);
        let outputs = tensors
            .iter()
            .map(|id| (id.index().to_string().into(), *id));
        let opened = Graph {
            outputs: outputs.collect(),
            ..self.clone()
        };
        let results = Compiler::new().plan(&opened)?.run(inputs.iter().cloned())?;
        let large = tensors
            .into_iter()
            .zip(results)
            .filter(|(_, result)| magnitude(result) > GREATEST / HEADROOM);
        Ok(large.map(|(id, _)| id).collect())
    }
}

fn is_f32(graph: &Graph, id: NodeId) -> bool {
    graph.ty(id).is_some_and(|ty| ty.dtype == DType::F32)
}

/// The greatest magnitude among the finite elements of a tensor of `f32`.
fn magnitude(tensor: &Tensor) -> f32 {
    let values = tensor.values::<f32>();
    let finite = values.iter().filter(|value| value.is_finite());
    finite.fold(0.0, |greatest, value| value.abs().max(greatest))
}

struct Conversion {
    opset: i64,
    /// How many nodes could have been halves but for their numbers.
    kept: usize,
}

/// One graph or body on its way.
struct Scope<'g> {
    source: &'g Graph,
    /// Each tensor's copy is `f32` as before.
    replay: Replay<'g>,
    /// The tensors that are computed as halves, with those.
    halves: FxHashMap<NodeId, NodeId>,
    /// The results of each call.
    results: FxHashMap<NodeId, Vec<NodeId>>,
    /// The tensors that a half may not hold.
    unfit: FxHashSet<NodeId>,
    /// Those of them that may have a huge constant in them, whatever the trial showed.
    huge: FxHashSet<NodeId>,
}

impl Conversion {
    /// Builds `source` on `arguments`, and returns its outputs. A trial has found some tensors `large`.
    fn convert(
        &mut self,
        builder: &mut Builder,
        source: &Graph,
        arguments: &[NodeId],
        large: FxHashSet<NodeId>,
    ) -> Result<Vec<NodeId>> {
        builder.adopt_envelope(source);
        let order = Replay::order(source);
        let mut scope = Scope {
            source,
            replay: Replay::start(source, builder, arguments)?,
            halves: FxHashMap::default(),
            results: FxHashMap::default(),
            unfit: large,
            huge: FxHashSet::default(),
        };
        for &id in &order {
            scope.survey(id);
        }
        for id in order {
            let node = source.node(id);
            if let Some(control) = node.op.as_control() {
                scope
                    .replay
                    .control(builder, id, &mut |body, number, arguments| {
                        self.convert(
                            body,
                            &control.bodies[number],
                            arguments,
                            FxHashSet::default(),
                        )
                    })?;
            } else if !scope.replay.copies.contains_key(&id)
                && !self.halve(builder, &mut scope, id)?
            {
                scope.replay.node(builder, id)?;
            }
        }
        scope.replay.finish(builder)
    }

    /// Builds a node and its results in halves, if it is a call that should be, and tells whether it was.
    fn halve(&mut self, builder: &mut Builder, scope: &mut Scope, id: NodeId) -> Result<bool> {
        let source = scope.source;
        let node = source.node(id);
        let Some(op) = node.op.as_foreign() else {
            return Ok(false);
        };
        let Some(schema) = Schema::of(&op.name, self.opset) else {
            return Ok(false);
        };
        // Some operands, such as the scales of a Resize, are `f32` whatever the data is.
        let narrowed = |at: usize| {
            let takes_halves = schema
                .input(at)?
                .types
                .admit(ValueType::of_dtype(Some(DType::F16)));
            node.args[at]
                .as_tensor()
                .filter(|&operand| takes_halves && is_f32(source, operand))
        };
        let results = scope.results.get(&id).cloned().unwrap_or_default();
        let mut touched = (0..node.args.len())
            .filter_map(narrowed)
            .chain(results.iter().copied());
        if touched.any(|tensor| scope.unfit.contains(&tensor)) {
            let is_listed = |name| HEAVY.contains(&name) || LIGHT.contains(&name);
            self.kept += usize::from(standard_name(&op.name).is_some_and(is_listed));
            return Ok(false);
        }
        if !scope.wants_halves(id) {
            return Ok(false);
        }
        // Floats of which the type is not known could be neither cast nor left as they are.
        let mut operands = node
            .args()
            .operands()
            .into_iter()
            .chain(results.iter().copied());
        if operands.any(|tensor| source.ty(tensor).is_none()) {
            return Ok(false);
        }
        let built = builder.speculate(|builder| {
            let mut args = Vec::new();
            for (at, operand) in scope.replay.operands(id)?.into_iter().enumerate() {
                args.push(match (operand, narrowed(at)) {
                    (Some(copy), Some(own)) => match scope.halves.get(&own) {
                        Some(&half) => half.into(),
                        None => self.cast(builder, copy, DType::F16)?.into(),
                    },
                    (copy, _) => copy.map_or(Value::None, Value::from),
                });
            }
            let call = builder.foreign(Foreign::clone(op), args)?;
            let halves = builder.foreign_results(call, &|_| None)?;
            let is_typed = halves.iter().all(|&half| builder.type_of(half).is_some());
            ensure!(is_typed, Unsupported, "a result has no type");
            Ok((call, halves))
        });
        let Ok((call, halves)) = built else {
            return Ok(false);
        };
        scope.replay.record(builder, id, call);
        for result in results {
            let (_, index) = source.as_result(result).expect("it is a result");
            let mut copy = halves[index];
            if builder
                .type_of(copy)
                .is_some_and(|ty| ty.dtype == DType::F16)
            {
                scope.halves.insert(result, copy);
                // It is written only if something reads it.
                copy = self.cast(builder, copy, DType::F32)?;
            }
            scope.replay.record(builder, result, copy);
        }
        Ok(true)
    }

    fn cast(&self, builder: &mut Builder, tensor: NodeId, dtype: DType) -> Result<NodeId> {
        if let Some(constant) = builder.graph().node(tensor).info.constant.clone() {
            return builder.constant(constant.cast(dtype)?);
        }
        let ValueType::Tensor(code) = ValueType::of_dtype(Some(dtype)) else {
            unreachable!("a dtype is that of a tensor")
        };
        let cast = Foreign {
            name: "onnx.Cast".into(),
            version: self.opset,
            attributes: vec![("to".into(), i64::from(code).into())],
            outputs: 1,
            captures: Vec::new(),
            instance: 0,
        };
        let call = builder.foreign(cast, vec![tensor.into()])?;
        Ok(builder.foreign_results(call, &|_| None)?[0])
    }
}

impl Scope<'_> {
    /// Notes what the constants tell of a node, whose operands have been surveyed.
    fn survey(&mut self, id: NodeId) {
        let source = self.source;
        let mut is_huge = false;
        if let Some(constant) = source
            .node(id)
            .info
            .constant
            .as_ref()
            .filter(|_| is_f32(source, id))
        {
            let magnitude = magnitude(constant);
            is_huge = magnitude > GREATEST;
            if 0.0 < magnitude && magnitude < LEAST {
                self.unfit.insert(id);
            }
        }
        if let Some((call, _)) = source.as_result(id) {
            self.results.entry(call).or_default().push(id);
            let node = source.node(call);
            let is_bounding =
                standard_name(node.op.name()).is_some_and(|name| BOUNDING.contains(&name));
            let mut operands = node.args().operands().into_iter();
            is_huge |= !is_bounding
                && is_f32(source, id)
                && operands.any(|operand| self.huge.contains(&operand));
        }
        if is_huge {
            self.huge.insert(id);
            self.unfit.insert(id);
        }
    }

    /// Whether a call should be in halves, if its numbers fit.
    fn wants_halves(&self, call: NodeId) -> bool {
        let node = self.source.node(call);
        let operands = node.args().operands();
        let is_table = |id: NodeId| {
            let constant = self.source.node(id).info.constant.as_ref();
            constant.is_some_and(|table| {
                table.dtype() == DType::F32 && table.shape().len() > 1 && table.len() >= MIN_TABLE
            })
        };
        match (standard_name(node.op.name()), &operands[..]) {
            (Some(name), &[first, ..]) if HEAVY.contains(&name) => is_f32(self.source, first),
            (Some("Gather" | "Reshape" | "Slice" | "Transpose"), &[data, ..]) if is_table(data) => {
                true
            }
            (Some("Mul"), [a, b]) if a == b => false,
            (Some(name), _) if LIGHT.contains(&name) => operands
                .iter()
                .any(|operand| self.halves.contains_key(operand)),
            _ => false,
        }
    }
}
