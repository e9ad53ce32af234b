//! `eggshape shapes`.

use std::io::Write;

use clap::Args;
use eggshape::{DType, Dim, Graph};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::Outcome;
use super::options::ModelOptions;
use super::table::write_table;

/// Lists the symbolic shape of every tensor, and the constraints on sizes
#[derive(Args)]
pub struct Shapes {
    /// Prints JSON, with sizes and constraints as Python expressions
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: ModelOptions,
}

/// The dtype and the shape of each tensor, as far as they are known.
type Tensors<'a> = IndexMap<&'a str, (Option<DType>, Option<&'a [Dim]>)>;

impl Shapes {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let graph = self.options.load()?;
        if self.json {
            return Ok(writeln!(out, "{}", to_json(&graph))?);
        }
        write_text(out, &graph, "")
    }
}

/// Inputs keep the symbols that they declare, even those that are known to equal others.
fn tensors(graph: &Graph) -> Tensors<'_> {
    let mut tensors: Tensors = graph
        .inputs()
        .iter()
        .map(|input| (input.name(), (input.dtype(), input.shape())))
        .collect();
    for (name, ty) in graph.tensors() {
        tensors
            .entry(name)
            .or_insert(ty.map(|ty| (ty.dtype, &ty.shape[..])).unzip());
    }
    tensors
}

fn to_json(graph: &Graph) -> Value {
    let tensors = tensors(graph);
    let constraints = graph.constraints();
    let size = |dim: &Dim| {
        dim.as_int()
            .map_or_else(|| dim.to_string().into(), Value::from)
    };
    let tensors = tensors.iter().map(|(&name, (dtype, shape))| {
        let shape = shape.map(|shape| shape.iter().map(size).collect::<Vec<_>>());
        (
            name.to_owned(),
            json!({"dtype": dtype.map(DType::name), "shape": shape}),
        )
    });
    let constraints = constraints
        .iter()
        .map(|c| json!({"check": c.check(), "source": c.source()}));
    let mut report =
        json!({"tensors": Map::from_iter(tensors), "constraints": Value::from_iter(constraints)});
    let mut bodies = Vec::new();
    for (place, body) in graph.bodies() {
        let mut inner = to_json(body);
        inner["place"] = place.into();
        bodies.push(inner);
    }
    if !bodies.is_empty() {
        report["bodies"] = bodies.into();
    }
    report
}

/// `within` names the bodies that `graph` lies in.
fn write_text(out: &mut dyn Write, graph: &Graph, within: &str) -> Outcome {
    let tensors = tensors(graph);
    let constraints = graph.constraints();
    let rows = tensors.iter().map(|(&name, (dtype, shape))| {
        let shape = shape.map_or("?".into(), |shape| format!("{shape:?}"));
        [name.into(), dtype.map_or("?", DType::name).into(), shape]
    });
    write_table(out, ["tensor", "dtype", "shape"], rows)?;
    if !constraints.is_empty() {
        writeln!(out)?;
        write_table(
            out,
            ["constraint", "from"],
            constraints.iter().map(|c| [c.check(), c.source().into()]),
        )?;
    }
    for (place, body) in graph.bodies() {
        let within = format!("{within}in {place}: ");
        writeln!(out, "\n{}", within.trim_end())?;
        write_text(out, body, &within)?;
    }
    Ok(())
}
