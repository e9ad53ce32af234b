//! What a written model relies on that its source did not, and that an ONNX file cannot check.

use indexmap::{IndexMap, IndexSet};

use crate::dim::{Comparison, Constraint, Facts};
use crate::error::{Result, join};
use crate::graph::Graph;
use crate::onnx::proto;
use crate::onnx::run::is_unknown;

/// The key of the metadata that lists them.
const KEY: &str = "eggshape.assumptions";
const SEPARATOR: &str = "; ";

/// How many conditions a note spells out.
const MAX_SHOWN: usize = 3;

/// The conditions on sizes under which a file is right, and notes on those that the user did not state.
#[derive(Default)]
pub struct Assumptions {
    conditions: IndexSet<String>,
    pub notes: Vec<String>,
}

/// What follows from the user's assumptions alone.
pub fn users_facts(graph: &Graph) -> Result<Facts> {
    let mut facts = Facts::default();
    for symbol in graph.inputs.iter().flat_map(|input| input.symbols()) {
        facts.declare(&symbol);
    }
    for constraint in graph.constraints().iter().filter(|own| own.is_assumption()) {
        facts.assume(constraint.condition.clone(), &constraint.source)?;
    }
    Ok(facts)
}

impl Assumptions {
    /// Those of `graph`, which was written as `written`. Only a model that came from ONNX has
    /// sentinels in its shapes, or names that its runtimes do not check.
    pub fn of(graph: &Graph, written: &proto::Graph, came_from_onnx: bool) -> Self {
        let mut assumptions = Self::default();
        let stated = graph.constraints().iter().filter(|own| own.is_assumption());
        assumptions.conditions.extend(stated.map(Constraint::check));
        let graphs = graph.with_bodies();
        let in_all =
            |find: fn(&Graph) -> IndexSet<String>| graphs.iter().copied().flat_map(find).collect();
        if came_from_onnx {
            assumptions.add(
                "unknown ops give the types that the model records",
                in_all(recorded_types),
            );
            assumptions.shared_names(written);
            assumptions.add(
                "no size that a Reshape computes is a 0 that copies, or a -1",
                in_all(plain_reshapes),
            );
        }
        assumptions.add(
            "Attention gets no empty tensor, on which onnxruntime fails",
            in_all(filled_attention),
        );
        assumptions
    }

    /// Lists them in the metadata, after those that the model came with.
    pub fn record(&self, metadata: &mut Vec<proto::Entry>) {
        let mut listed = IndexSet::new();
        for entry in metadata.extract_if(.., |entry| entry.key() == KEY.as_bytes()) {
            let earlier = String::from_utf8_lossy(entry.value());
            listed.extend(earlier.split(SEPARATOR).map(String::from));
        }
        listed.extend(self.conditions.iter().cloned());
        if !listed.is_empty() {
            metadata.push(proto::Entry::new(KEY, join(listed, SEPARATOR)));
        }
    }

    fn add(&mut self, claim: &str, conditions: IndexSet<String>) {
        self.note(claim, conditions.iter().map(|check| format!("`{check}`")));
        self.conditions.extend(conditions);
    }

    fn note(&mut self, claim: &str, items: impl ExactSizeIterator<Item = String>) {
        let more = match items.len() {
            0 => return,
            count if count > MAX_SHOWN => format!(" and {} more", count - MAX_SHOWN),
            _ => String::new(),
        };
        let shown = join(items.take(MAX_SHOWN), ", ");
        self.notes.push(format!(
            "the written model assumes that {claim} ({shown}{more}); see `{KEY}` in its metadata"
        ));
    }

    fn shared_names(&mut self, written: &proto::Graph) {
        let mut axes: IndexMap<&str, Vec<String>> = IndexMap::new();
        for input in &written.input {
            for (axis, dim) in input.dims().unwrap_or_default().iter().enumerate() {
                if let Some(name) = dim.name() {
                    let size = format!("{}.shape[{axis}]", input.name);
                    axes.entry(name).or_default().push(size);
                }
            }
        }
        axes.retain(|_, sizes| sizes.len() > 1);
        let names = axes.keys().map(|name| format!("`{name}`"));
        self.note("axes with one name have one size", names);
        let equalities = axes.values().map(|sizes| sizes.join(" == "));
        self.conditions.extend(equalities);
    }
}

/// The constraints that keep the computed sizes of a `Reshape` from being sentinels. Its other
/// ones say that two counts of elements are equal, which the source needs too.
fn plain_reshapes(graph: &Graph) -> IndexSet<String> {
    let mut checks = IndexSet::new();
    for constraint in graph.constraints() {
        let compares_counts = matches!(
            &constraint.condition.0[..],
            [relation] if relation.comparison == Comparison::Equal
        );
        if constraint.source().ends_with("(Reshape)") && !compares_counts {
            checks.insert(constraint.check());
        }
    }
    checks
}

/// That each size of the queries and keys of an `Attention` is at least 1, where it may not be.
fn filled_attention(graph: &Graph) -> IndexSet<String> {
    let mut checks = IndexSet::new();
    for id in graph.live(&|_| true) {
        let node = graph.node(id);
        if node.op.name() != "onnx.Attention" {
            continue;
        }
        let operands = node.args().operands().into_iter().take(2);
        for ty in operands.filter_map(|operand| graph.ty(operand)) {
            let conditions = ty.shape.iter().map(|size| size.at_least(1));
            let open = conditions.filter(|condition| !graph.facts.proves(condition.clone()));
            checks.extend(open.map(|condition| condition.to_string()));
        }
    }
    checks
}

/// The dtype and the rank of each result of an unknown op, which only the model's word can have given.
fn recorded_types(graph: &Graph) -> IndexSet<String> {
    let names = graph.tensor_names();
    let mut types = IndexSet::new();
    for id in graph.live(&|_| true) {
        if let Some((call, _)) = graph.as_result(id)
            && let Some(call) = graph.node(call).op.as_foreign()
            && call.instance != 0
            && is_unknown(&graph.rules, &call.name)
            && let Some((name, ty)) = names[id.index()].as_ref().zip(graph.ty(id))
        {
            types.insert(format!("{name} is {} of rank {}", ty.dtype, ty.rank()));
        }
    }
    types
}
