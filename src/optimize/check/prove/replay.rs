//! Turns a doubt into a small instance with known sizes, for the test to judge.
//!
//! A model of the solver may be spurious, as it takes many functions to be arbitrary. Only what the
//! real matcher and the plain evaluation confirm is a counterexample.

use rustc_hash::FxHashMap;

use super::equal::Doubt;
use super::path::{Outcome, Path, Source, Stop, Symbolic, TensorId};
use super::solver::is_about_integers;
use super::terms::{Head, Scalar, Term};
use crate::lang::{self, Op};
use crate::op::{NodeId, Value};
use crate::optimize::check::budget::affordable_count;
use crate::optimize::check::data::Data;
use crate::optimize::check::probe::{Instance, Probe};
use crate::random::Random;
use crate::tensor::{DType, Tensor};

/// The bounds on all variables that are tried in turn, so that the first model is a small one.
const BOUNDS: [i128; 7] = [2, 4, 16, 128, 1 << 10, 1 << 13, 1 << 18];

/// An instance, with the values that the solver suggests for each of its inputs.
pub struct Suggestion {
    pub instance: Instance,
    pub values: Vec<Vec<Tensor>>,
}

/// Values of variables, of flags and of integer elements.
pub struct Model(Vec<(Term, i128)>);

impl Path<'_> {
    /// A small model of the doubt. One whose sizes are above 1 shows most, so it is looked for first.
    pub fn small_model(&mut self, doubt: &Doubt) -> Outcome<Option<Model>> {
        let formula = self.with_hypotheses(&[doubt.context]);
        let mut variables = self.terms.within(&[formula], is_about_integers);
        variables.retain(|&term| matches!(self.terms.head(term), Head::Var(_)));
        let inputs = self
            .nodes
            .iter()
            .filter(|node| matches!(node.source, Source::Input));
        let mut sizes: Vec<Term> = inputs.flat_map(|node| node.shape.to_vec()).collect();
        sizes.retain(|&size| self.terms.as_int(size).is_none());
        for least in [2, 1, 0] {
            // No bound on a large value is an attempt too, since a parameter may be one.
            for bound in BOUNDS.map(Some).into_iter().chain([None]) {
                let mut parts = vec![formula];
                let least = self.terms.int(least);
                parts.extend(sizes.iter().map(|&size| self.terms.at_most(least, size)));
                for (&variable, bound) in variables.iter().zip(bound.into_iter().cycle()) {
                    let [low, high] = [-bound, bound].map(|end| self.terms.int(end));
                    parts.extend([
                        self.terms.at_most(low, variable),
                        self.terms.at_most(variable, high),
                    ]);
                }
                let mut bounded = self.terms.and(&parts);
                if !self.solver.satisfies(self.terms, bounded)? {
                    continue;
                }
                // Most sizes can be small although one must be large.
                for &size in &sizes {
                    let two = self.terms.int(2);
                    let small = self.terms.at_most(size, two);
                    let tighter = self.terms.and(&[bounded, small]);
                    if self.solver.satisfies(self.terms, tighter)? {
                        bounded = tighter;
                    }
                }
                return Ok(self.solver.model(self.terms, bounded)?.map(Model));
            }
        }
        Ok(None)
    }

    /// The value of an integer in a model. A variable that the model leaves open is 1.
    pub fn value_in(&mut self, model: &Model, term: Term) -> Option<i64> {
        let mut value = term;
        for part in self.terms.within(&[term], |_| true) {
            if matches!(self.terms.head(part), Head::Var(_)) {
                let known = self.terms.int(model.get(part).unwrap_or(1));
                value = self.terms.substitute(value, part, known);
            }
        }
        self.terms.as_int(value)?.try_into().ok()
    }

    /// `None` if the left side cannot be built at the sizes of the model.
    pub fn suggestion(
        &mut self,
        roots: &[TensorId],
        doubt: &Doubt,
        model: &Model,
    ) -> Option<Suggestion> {
        let mut replay = Replay {
            probe: Probe::new(self.rules),
            copies: FxHashMap::default(),
            values: Vec::new(),
            path: self,
            doubt,
            model,
        };
        let roots = roots
            .iter()
            .map(|&root| replay.tensor(root).ok())
            .collect::<Option<_>>()?;
        let probe = replay.probe;
        Some(Suggestion {
            instance: Instance { probe, roots },
            values: replay.values,
        })
    }
}

impl Model {
    pub fn values(&self) -> Vec<i64> {
        self.0
            .iter()
            .filter_map(|entry| entry.1.try_into().ok())
            .collect()
    }

    fn get(&self, term: Term) -> Option<i128> {
        self.0
            .iter()
            .find(|entry| entry.0 == term)
            .map(|entry| entry.1)
    }
}

struct Replay<'r, 'a> {
    path: &'r mut Path<'a>,
    doubt: &'r Doubt,
    model: &'r Model,
    probe: Probe,
    copies: FxHashMap<TensorId, NodeId>,
    values: Vec<Vec<Tensor>>,
}

impl Replay<'_, '_> {
    fn dtype(&self, dtype: super::dtypes::DTypeVar) -> DType {
        let options: Vec<DType> = self.path.dtypes.options(dtype).collect();
        let mut usual = [DType::F32, DType::I64].into_iter();
        usual
            .find(|dtype| options.contains(dtype))
            .unwrap_or(options[0])
    }

    fn float(&self, term: Term) -> f64 {
        if let Head::Apply(Scalar::Convert, _) = self.path.terms.head(term) {
            return self.float(self.path.terms.operands(term)[0]);
        }
        let suggested = self.doubt.values.iter().find(|entry| entry.0 == term);
        let suggested = suggested.and_then(|(_, value)| value.widen::<f64>().ok()?.pop());
        suggested.or(self.path.number(term)).unwrap_or(0.5)
    }

    fn value(&mut self, value: &Symbolic) -> Outcome<Value> {
        Ok(match value {
            Symbolic::Fixed(value) => value.clone(),
            Symbolic::Truth(guard) => (guard.if_true == Term::TRUE).into(),
            Symbolic::Int(term) => self
                .path
                .value_in(self.model, *term)
                .ok_or(Stop::Stuck)?
                .into(),
            Symbolic::Float(term) => self.float(*term).into(),
            Symbolic::DType(dtype) => self.dtype(*dtype).into(),
            Symbolic::List(items) => self.values(items)?.into(),
            Symbolic::Tensor(id) => self.tensor(*id)?.into(),
            Symbolic::Excluded | Symbolic::Step(_) => return Err(Stop::Stuck),
        })
    }

    fn values(&mut self, values: &[Symbolic]) -> Outcome<Vec<Value>> {
        values.iter().map(|value| self.value(value)).collect()
    }

    fn tensor(&mut self, tensor: TensorId) -> Outcome<NodeId> {
        if let Some(&copy) = self.copies.get(&tensor) {
            return Ok(copy);
        }
        let node = self.path.nodes[tensor].clone();
        let dtype = self.dtype(node.dtype);
        let size = |&size: &Term| usize::try_from(self.path.value_in(self.model, size)?).ok();
        let shape: Vec<usize> = node
            .shape
            .iter()
            .map(size)
            .collect::<Option<_>>()
            .ok_or(Stop::Stuck)?;
        let args = self.values(&node.args)?;
        let copy = match (&node.source, &node.found) {
            (Source::Input, Some(same @ Symbolic::Tensor(_))) => self.tensor(same.tensor()?)?,
            (Source::Input, Some(number)) => {
                let items = vec![self.value(number)?; affordable_count(&shape)?];
                lang::constant(&mut self.probe, lang::array(dtype, &shape, &items)?)?
            }
            (Source::Input, None) => self.input(tensor, dtype, &shape)?,
            (Source::Listed, _) => {
                lang::constant(&mut self.probe, lang::array(dtype, &shape, &args)?)?
            }
            (Source::Primitive(op, _), _) => {
                lang::apply(&mut self.probe, &Op::Primitive(op), args)?
            }
            (Source::Composite(op, _), _) => lang::apply(&mut self.probe, op, args)?,
        };
        self.copies.insert(tensor, copy);
        Ok(copy)
    }

    fn input(&mut self, tensor: TensorId, dtype: DType, shape: &[usize]) -> Outcome<NodeId> {
        let is_constant = self.path.constant_flag(tensor);
        if self.model.get(is_constant) == Some(1) {
            let data = Data::Ordinary.tensor(dtype, shape, &mut Random::new(tensor as u64))?;
            return Ok(lang::constant(&mut self.probe, data)?);
        }
        let terms = &*self.path.terms;
        let reads_it =
            |element: Term| matches!(terms.head(element), Head::Read(own, _) if own == tensor);
        let elements = self.doubt.values.iter().filter(|entry| reads_it(entry.0));
        let mut values: Vec<Tensor> = elements.map(|entry| entry.1.clone()).collect();
        for &(term, value) in &self.model.0 {
            if terms.head(term) == Head::ToInt && reads_it(terms.operands(term)[0]) {
                values.push(Tensor::narrow(dtype, &[], &[value])?);
            }
        }
        self.values.push(values);
        let shape: Vec<_> = shape.iter().map(|&size| size.into()).collect();
        Ok(self.probe.input(dtype, &shape)?)
    }
}
