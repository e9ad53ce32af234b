//! How users add the ops that may have several results: foreign ones, and those with bodies.

use super::control::{Along, Fill, Flow, Iteration, Named, Stack};
use super::partial::PartialType;
use super::{Arguments, Builder};
use crate::error::{Result, bail, ensure};
use crate::lang::{self, Foreign};
use crate::op::{NodeId, Type, Value};

impl Builder {
    /// Applies an op whose name has a dot, and gives one result for each item of `types`.
    ///
    /// An op that a rule file defines types its results itself. Any other has the types that are
    /// stated here, which may hold [fresh sizes](Self::fresh_size). An absent input is `None`.
    ///
    /// ```
    /// # use eggshape::{Arguments, Builder, DType, Tensor};
    /// let mut builder = Builder::new();
    /// let x = builder.input("x", DType::F32, &["N".into(), 10.into()])?;
    /// let k = builder.constant(Tensor::new(&[1], vec![3i64])?)?;
    /// let arguments = Arguments::from((x, k)).attribute("largest", 0);
    /// let results = builder.foreign_op("onnx.TopK", arguments, &[None, None])?;
    /// assert_eq!(builder.type_of(results[1]).unwrap().to_string(), "i64[N, 3]");
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn foreign_op(
        &mut self,
        name: &str,
        arguments: impl Into<Arguments>,
        types: &[Option<Type>],
    ) -> Result<Vec<NodeId>> {
        let parts = name.rsplit_once('.');
        ensure!(
            parts.is_some_and(|(domain, op)| !domain.is_empty() && !op.is_empty()),
            Model,
            "a foreign op is called `domain.Name`, not `{name}`"
        );
        ensure!(
            !types.is_empty(),
            Model,
            "`{name}` needs at least one result"
        );
        let arguments = arguments.into();
        self.check_known(&arguments.values)?;
        for size in types.iter().flatten().flat_map(|ty| &ty.shape) {
            if !size.as_name().is_some_and(|size| self.is_unbound(size)) {
                self.check_known(&[size.into()])?;
            }
        }
        let source = format!("op {} ({name})", self.graph().nodes.len());
        self.blame(&*source);
        let results = self.speculate(|builder| builder.add_foreign(name, arguments, types));
        Ok(self.stamped(results.map_err(|error| error.at(source))?))
    }

    fn add_foreign(
        &mut self,
        name: &str,
        arguments: Arguments,
        types: &[Option<Type>],
    ) -> Result<Vec<NodeId>> {
        let mut foreign = Foreign {
            name: name.into(),
            version: arguments.version,
            attributes: arguments.attributes,
            outputs: types.len(),
            ..Foreign::default()
        };
        lang::sort_attributes(&mut foreign.attributes)?;
        for (key, value) in &foreign.attributes {
            let mut is_fixed = true;
            value.for_each_leaf(&mut |leaf| {
                is_fixed &= leaf.as_tensor().is_none()
                    && leaf.as_dim().is_none_or(|dim| dim.as_int().is_some());
            });
            ensure!(is_fixed, Model, "the attribute `{key}` is not a constant");
        }
        let mut inputs = Vec::new();
        for input in arguments.values {
            inputs.push(match input {
                Value::Tensor(_) | Value::None => input,
                Value::Array(data) => lang::constant(self, data)?.into(),
                other => bail!(Model, "an input is a tensor or `None`, not {other}"),
            });
        }
        if crate::onnx::schema::is_random(&foreign) {
            foreign.instance = self.graph().nodes.len() as u32 + 1;
        }
        let call = self.foreign(foreign, inputs)?;
        self.foreign_results(call, &|index| types[index].as_ref().map(PartialType::from))
    }

    /// Adds an `if` on a `bool` of one element, and gives its results.
    ///
    /// `branch` adds the ops of the side that it is told, and returns that side's results. Its builder
    /// is another one, in which it gets a tensor for each of `captures`. It may run more than once.
    pub fn if_else(
        &mut self,
        condition: NodeId,
        captures: &[NodeId],
        mut branch: impl FnMut(&mut Builder, bool, &[NodeId]) -> Result<Vec<NodeId>>,
    ) -> Result<Vec<NodeId>> {
        let fill = &mut |builder: &mut Builder, side, arguments: &[NodeId]| {
            branch(builder, side == 0, arguments)
        };
        self.check_known(&[condition.into()])?;
        self.add_with_bodies(captures, fill, |builder, captures, fill| {
            builder.add_if(condition, captures, fill)
        })
    }

    /// Adds a `loop` that runs at most `count` times, and while its condition holds. It gives the last
    /// `carried` values, and then the `stacked` results, each of which gathers a value from every trip.
    ///
    /// `body` gets the number of the trip, the condition, the carried values and the `captures`, as
    /// in [`Self::if_else`]. It returns the next condition, the next carried values, and those to stack.
    pub fn loop_while(
        &mut self,
        count: Option<NodeId>,
        condition: Option<NodeId>,
        carried: &[NodeId],
        stacked: usize,
        captures: &[NodeId],
        mut body: impl FnMut(&mut Builder, &[NodeId]) -> Result<Vec<NodeId>>,
    ) -> Result<Vec<NodeId>> {
        self.check_known(&[count.into(), condition.into(), carried.into()])?;
        let names = numbered("carried", carried);
        let mut operands = vec![("trip", count), ("condition", condition)];
        operands.extend(
            names
                .iter()
                .zip(carried)
                .map(|(name, &id)| (&**name, Some(id))),
        );
        let iteration = Iteration {
            flow: Flow::Loop,
            operands,
            counter_ranks: [0; 2],
            stacked: vec![Stack::new(Along::default()); stacked],
        };
        let fill = &mut |builder: &mut Builder, _, arguments: &[NodeId]| body(builder, arguments);
        self.add_with_bodies(captures, fill, |builder, captures, fill| {
            let (control, args) = builder.build_iteration(iteration, captures, fill)?;
            builder.add_control(control, args)
        })
    }

    /// Runs `add` with names for the captures, and with a `fill` whose tensors are checked.
    fn add_with_bodies(
        &mut self,
        captures: &[NodeId],
        fill: &mut Fill,
        add: impl FnOnce(&mut Self, &[Named], &mut Fill) -> Result<Vec<NodeId>>,
    ) -> Result<Vec<NodeId>> {
        self.check_known(&[captures.into()])?;
        let names = numbered("capture", captures);
        let named: Vec<Named> = names
            .iter()
            .zip(captures)
            .map(|(name, &id)| (&**name, id))
            .collect();
        let mut checked = |builder: &mut Builder, body, arguments: &[NodeId]| {
            let arguments = builder.stamped(arguments.to_vec());
            let results = fill(builder, body, &arguments)?;
            builder.check_known(&[results[..].into()])?;
            Ok(results)
        };
        let results = self.speculate(|builder| add(builder, &named, &mut checked))?;
        Ok(self.stamped(results))
    }

    fn stamped(&self, ids: Vec<NodeId>) -> Vec<NodeId> {
        ids.into_iter().map(|id| self.graph().stamp(id)).collect()
    }
}

fn numbered(stem: &str, tensors: &[NodeId]) -> Vec<String> {
    (0..tensors.len())
        .map(|number| format!("{stem}_{number}"))
        .collect()
}
