//! The versions that a file states: that of each domain, and that of the file format.

use std::ops::RangeInclusive;

use indexmap::IndexMap;

use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::{Form, Rules};
use crate::onnx::import::domain_name;
use crate::onnx::{STANDARD, data, proto};

/// Before this version of the format, every initializer had to be an input.
const OLDEST_IR: i64 = 4;

/// The first opset of each version of the format, from [`OLDEST_IR`] on.
const FIRST_OPSETS: [i64; 11] = [0, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28];

/// The version of the format that came with `opset`.
pub fn ir_version_of(opset: i64) -> i64 {
    let later = FIRST_OPSETS[1..].iter().filter(|&&first| first <= opset);
    OLDEST_IR + later.count() as i64
}

/// The oldest version of the format that has all the element types of `graph`.
pub fn least_ir_version(graph: &proto::Graph) -> i64 {
    let infos = graph.input.iter().chain(&graph.output);
    let declared = infos.filter_map(|info| Some(info.tensor()?.elem_type));
    let stored = graph.initializer.iter().map(|tensor| tensor.data_type);
    let own = declared.chain(stored).map(data::first_ir_version);
    let subgraphs = graph.node.iter().flat_map(proto::Node::subgraphs);
    own.chain(subgraphs.map(least_ir_version))
        .fold(OLDEST_IR, i64::max)
}

/// Imports each other domain of `written` at a version at which all its calls mean what they do in `graph`.
pub fn import_domains(
    graph: &Graph,
    written: &proto::Graph,
    imports: &mut Vec<proto::Opset>,
) -> Result<()> {
    // The graph knows the version of each of its calls. One in a subgraph has that of its domain.
    let mut calls: IndexMap<String, Vec<i64>> = IndexMap::new();
    list_ops(written, &mut calls);
    for id in graph.live(&|_| true) {
        if let Some(call) = graph.node(id).op.as_foreign()
            && let Some(versions) = calls.get_mut(&*call.name)
            && !versions.contains(&call.version)
        {
            versions.push(call.version);
        }
    }

    // For each domain, the versions that will do, and the op that last narrowed them.
    let mut domains: IndexMap<&str, (RangeInclusive<i64>, &str)> = IndexMap::new();
    for (name, versions) in &mut calls {
        let (domain, _) = name.rsplit_once('.').unwrap_or_default();
        if versions.is_empty() {
            versions.push(imported(imports, domain).map_or(0, |import| import.version));
        }
        for &version in versions.iter() {
            let own = same_meaning(&graph.rules, name, version);
            let (common, other) = domains.entry(domain).or_insert((own.clone(), name));
            let both = *own.start().max(common.start())..=*own.end().min(common.end());
            ensure!(
                !both.is_empty(),
                Target,
                "a file has one version of `{domain}`, but `{other}` needs {} and `{name}` needs {}",
                show(common),
                show(&own)
            );
            if both != *common {
                *common = both;
                *other = name;
            }
        }
    }

    for (domain, (versions, _)) in domains {
        match imported(imports, domain) {
            Some(import) if versions.contains(&import.version) => {}
            Some(import) => import.version = *versions.start(),
            None => imports.push(proto::Opset {
                domain: Some(domain.into()),
                version: *versions.start(),
            }),
        }
    }
    Ok(())
}

/// Of several imports of one domain, the last counts.
fn imported<'a>(imports: &'a mut [proto::Opset], domain: &str) -> Option<&'a mut proto::Opset> {
    imports.iter_mut().rfind(|import| import.domain() == domain)
}

fn list_ops(graph: &proto::Graph, ops: &mut IndexMap<String, Vec<i64>>) {
    for node in &graph.node {
        if domain_name(&node.domain) != STANDARD {
            ops.entry(format!("{}.{}", node.domain, node.op_type))
                .or_default();
        }
        for subgraph in node.subgraphs() {
            list_ops(subgraph, ops);
        }
    }
}

/// The versions of its domain at which the op `name` means what it does at `version`.
/// A call that a rule made has version 0, and was checked against the op's latest forms.
fn same_meaning(rules: &Rules, name: &str, version: i64) -> RangeInclusive<i64> {
    let mut changes = Vec::new();
    for entry in rules.active() {
        if let Form::Definition(definition) = &entry.form
            && *entry.name == *name
        {
            changes.push(definition.since.max(1));
        }
    }
    let reached = |since: &i64| version == 0 || *since <= version;
    let (earlier, later): (Vec<i64>, Vec<i64>) = changes.into_iter().partition(reached);
    let last = later.into_iter().min().map_or(i64::MAX, |next| next - 1);
    match earlier.into_iter().max() {
        Some(first) => first..=last,
        None if version == 0 => 1..=last,
        None => version..=version,
    }
}

fn show(versions: &RangeInclusive<i64>) -> String {
    match (*versions.start(), *versions.end()) {
        (first, i64::MAX) => format!("version {first} or later"),
        (first, last) if first == last => format!("version {first}"),
        (first, last) => format!("a version from {first} to {last}"),
    }
}
