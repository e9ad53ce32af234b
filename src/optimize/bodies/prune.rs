//! Drops the results of an op with bodies that nothing reads, and the captures that no body does.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dim::Symbol;
use crate::graph::Graph;
use crate::graph::control::{Control, Flow};
use crate::op::{NodeId, Value};

/// The `result` nodes of a graph.
pub struct Results {
    /// For each call, its results, with their numbers.
    by_call: FxHashMap<NodeId, Vec<(NodeId, usize)>>,
    needed: FxHashSet<NodeId>,
}

impl Results {
    pub fn of(graph: &Graph) -> Self {
        let mut by_call: FxHashMap<NodeId, Vec<_>> = FxHashMap::default();
        for id in graph.ids() {
            if let Some((call, index)) = graph.as_result(id) {
                by_call.entry(call).or_default().push((id, index));
            }
        }
        let mut needed: FxHashSet<NodeId> = graph.live(&|_| true).into_iter().collect();
        needed.extend(graph.live(&|_| false));
        // A size that a constraint relates to others may come to stand for them.
        let constraints = graph.constraints().iter();
        let related: Vec<Symbol> = constraints.flat_map(|c| c.condition.symbols()).collect();
        needed.extend(
            related
                .iter()
                .filter_map(|symbol| graph.binders.get(symbol)),
        );
        Self { by_call, needed }
    }

    /// Takes the unread results out of `control`, the op at `call`, and numbers the others anew.
    /// Carried values stay, as the next trip may read them.
    pub fn drop_unread(&self, graph: &mut Graph, call: NodeId, control: &mut Control) {
        let results = &self.by_call[&call];
        let mut is_kept = vec![false; control.results()];
        is_kept[..control.carried].fill(true);
        for (id, index) in results {
            is_kept[*index] |= self.needed.contains(id);
        }
        // The dropped ones go last, where no run looks for them.
        let mut order: Vec<usize> = (0..is_kept.len()).collect();
        order.sort_by_key(|&index| !is_kept[index]);
        for (id, index) in results {
            let place = order.iter().position(|other| other == index);
            graph.nodes[id.index()].args[1] = place.into();
        }
        let first = control.first_result();
        for body in &mut control.bodies {
            retain_from(&mut body.outputs, first, &is_kept);
        }
        if control.flow != Flow::If {
            retain_from(&mut control.stacked, 0, &is_kept[control.carried..]);
        }
    }
}

pub fn drop_unread_captures(control: &mut Control, args: &mut Vec<Value>) {
    let first = control.parameters();
    let mut is_kept = vec![false; args.len() - control.own_operands()];
    for body in &control.bodies {
        for (kept, needed) in is_kept.iter_mut().zip(&body.needed_inputs(first)[first..]) {
            *kept |= needed;
        }
    }
    // A capture that stays for one branch may have sizes that only another capture binds.
    let is_closed = |body: &Graph| {
        let mut inputs = body.inputs.clone();
        retain_from(&mut inputs, first, &is_kept);
        let mut symbols = inputs.iter().flat_map(|input| input.symbols());
        symbols.all(|symbol| inputs.iter().any(|input| input.binds(&symbol)))
    };
    if !control.bodies.iter().all(is_closed) {
        return;
    }
    retain_from(args, control.own_operands(), &is_kept);
    for body in &mut control.bodies {
        retain_from(&mut body.inputs, first, &is_kept);
        body.drop_unused_names();
    }
}

/// Keeps the first `start` items, and of the others those that `is_kept` marks.
fn retain_from<T>(items: &mut Vec<T>, start: usize, is_kept: &[bool]) {
    let rest = items.split_off(start).into_iter().zip(is_kept);
    items.extend(rest.filter(|(_, kept)| **kept).map(|(item, _)| item));
}
