//! Builds the graph that extraction chose, with the model's own names.

use rustc_hash::FxHashMap;

use super::chosen::Chosen;
use super::costs::Costs;
use super::extract::{Class, Extraction};
use crate::egraph::{EGraph, ENode};
use crate::error::Result;
use crate::graph::{Builder, Graph};
use crate::lang::{self, Op, Rules};
use crate::op::{Context, INPUT, NodeId};
use crate::tensor::Tensor;

/// The node that each class has become.
pub type Emitted = FxHashMap<Class, NodeId>;

pub fn emit(
    source: &Graph,
    egraph: &EGraph,
    chosen: &Chosen,
    rules: &Rules,
) -> Result<(Graph, Emitted)> {
    let mut builder = Builder::with_rules(rules);
    builder.settings.clone_from(&egraph.setup().settings);
    builder.graph_mut().facts = egraph.facts().clone();
    builder.graph_mut().envelope.clone_from(&source.envelope);
    for input in &source.inputs {
        builder.add_input(
            &input.name,
            input.dtype,
            input.shape.clone(),
            input.default.clone(),
        )?;
    }
    builder.blame("the optimized graph");

    let folded = chosen.nodes().filter(|(_, enode)| enode.is_none());
    let folded: Vec<Class> = folded.map(|(class, _)| class).collect();
    let mut constants = fold(&chosen.costs, &folded)?.into_iter();
    let mut emitted = Emitted::default();
    for (class, enode) in chosen.nodes() {
        let id = match enode {
            Some(enode) if enode.op.is(INPUT) => {
                builder.graph().names[enode.args[0].as_text().unwrap_or_default()]
            }
            Some(enode) => add(&mut builder, enode, &emitted)?,
            None => builder.constant(constants.next().expect("each folded class has a value"))?,
        };
        emitted.insert(class, id);
    }

    let survivor = |id: NodeId| emitted.get(&egraph.class_of(id)?.index()).copied();
    for (name, &id) in &source.names {
        if let Some(id) = survivor(id) {
            builder.name_once(id, name);
        }
    }
    for (&id, label) in &source.labels {
        if let Some(id) = survivor(id) {
            builder.label(id, label);
        }
    }
    // A layer whose layout has changed survives only as what a transpose of it would read.
    let transposed = |id: NodeId| {
        let mut producers = egraph.producers(egraph.class_of(id)?);
        producers.find_map(|(op, args)| {
            let operand = args.first()?.as_tensor().filter(|_| op.is("transpose"))?;
            emitted.get(&operand.index()).copied()
        })
    };
    for (name, &id) in &source.names {
        if survivor(id).is_none()
            && let Some(id) = transposed(id)
            && matches!(builder.graph().node(id).op, Op::Composite(_))
        {
            builder.label(id, name);
        }
    }
    for (name, id) in &source.outputs {
        builder.output(name, survivor(*id).expect("the outputs are the roots"))?;
    }
    Ok((builder.finish()?, emitted))
}

fn add(builder: &mut Builder, enode: &ENode, emitted: &Emitted) -> Result<NodeId> {
    let args = enode
        .args
        .iter()
        .map(|arg| arg.map(&|operand| emitted[&operand.index()], &Clone::clone));
    lang::apply(builder, &enode.op, args.collect())
}

/// The values of classes that depend on constants alone.
fn fold(costs: &Costs, classes: &[Class]) -> Result<Vec<Tensor>> {
    let mut extraction = Extraction::new(&costs.folding.choices, classes);
    extraction.improve();
    let mut builder = Builder::new();
    let mut emitted = Emitted::default();
    for class in extraction.order() {
        let item = costs.folding.chosen(&extraction, class);
        let enode = costs.enode(item).expect("folding chooses among ops");
        emitted.insert(class, add(&mut builder, enode, &emitted)?);
    }
    let wanted: Vec<NodeId> = classes.iter().map(|class| emitted[class]).collect();
    super::fold::values(builder, &wanted).map_err(|error| error.at("folding constants"))
}
