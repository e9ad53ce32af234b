//! Checks every node of a finished model against its schema, with the types that flow into it.
//!
//! The target admits only calls that fit, but it sees no type that eggshape cannot compute with.
//! Here those are followed too, such as `bfloat16` and sequences.

use rustc_hash::FxHashMap;

use crate::onnx::import::domain_name;
use crate::onnx::schema::{OPSETS, Schema, Signature, ValueType, is_standard};
use crate::onnx::{STANDARD, proto};

/// The attributes that hold the element type of a node's first output.
const TYPE_ATTRIBUTES: [&str; 3] = ["to", "dtype", "output_dtype"];

/// A sentence for each standard node that is not valid at `opset`.
pub fn faults(graph: &proto::Graph, opset: i64) -> Vec<String> {
    let mut verifier = Verifier {
        opset,
        scopes: Vec::new(),
        faults: Vec::new(),
    };
    if OPSETS.contains(&opset) {
        verifier.graph(graph);
    }
    verifier.faults
}

struct Verifier<'g> {
    opset: i64,
    /// The types of the values in each graph that is open, the innermost last.
    scopes: Vec<FxHashMap<&'g str, ValueType>>,
    faults: Vec<String>,
}

impl<'g> Verifier<'g> {
    fn graph(&mut self, graph: &'g proto::Graph) {
        let mut scope = FxHashMap::default();
        let declared = graph.value_info.iter().chain(&graph.input);
        for info in declared {
            scope.insert(&*info.name, ValueType::declared(info));
        }
        for tensor in &graph.initializer {
            scope.insert(&*tensor.name, ValueType::of_code(tensor.data_type.into()));
        }
        self.scopes.push(scope);
        for node in &graph.node {
            if let Err(fault) = self.node(node) {
                self.faults.push(format!("{}: {fault}", node.describe()));
            }
            for subgraph in node.subgraphs() {
                self.graph(subgraph);
            }
        }
        self.scopes.pop();
    }

    fn node(&mut self, node: &'g proto::Node) -> Result<(), String> {
        if domain_name(&node.domain) != STANDARD || !is_standard(&node.op_type) {
            return Ok(());
        }
        let schema = Schema::find(&node.op_type, self.opset).ok_or("there is no such op")?;
        for attribute in &node.attribute {
            let wanted = schema.attribute(&attribute.name).map(|own| own.kind);
            if wanted.is_some_and(|kind| kind != attribute.kind) {
                return Err(format!("`{}` is of the wrong kind", attribute.name));
            }
        }
        let mut signature = Signature {
            inputs: node.input.iter().map(|name| self.type_of(name)).collect(),
            outputs: node.output.iter().map(|name| self.type_of(name)).collect(),
            attributes: node.attribute.iter().map(|own| &*own.name).collect(),
        };
        if let Some(Some(first @ ValueType::Unknown)) = signature.outputs.first_mut() {
            *first = stated_type(node, schema);
        }
        let bindings = schema.fit(&signature).map_err(|fault| fault.to_string())?;

        let scope = self.scopes.last_mut().expect("a node is in a graph");
        for (at, name) in node.output.iter().enumerate() {
            if let Some(parameter) = schema.output(at)
                && signature.outputs[at].is_some()
            {
                let known = scope.entry(name).or_insert(ValueType::Unknown);
                if *known == ValueType::Unknown {
                    *known = bindings.type_of(parameter);
                }
            }
        }
        Ok(())
    }

    /// `None` for an input or output that is left out.
    fn type_of(&self, name: &str) -> Option<ValueType> {
        if name.is_empty() {
            return None;
        }
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        Some(found.copied().unwrap_or(ValueType::Unknown))
    }
}

/// The type that an attribute gives the first output of `node`.
fn stated_type(node: &proto::Node, schema: &Schema) -> ValueType {
    if schema.outputs[0].types.elements == 0 {
        return ValueType::Unknown;
    }
    for attribute in &node.attribute {
        if TYPE_ATTRIBUTES.contains(&&*attribute.name) {
            return ValueType::of_code(attribute.i());
        }
        if let ("value", Some(tensor)) = (&*attribute.name, &attribute.t) {
            return ValueType::of_code(tensor.data_type.into());
        }
    }
    ValueType::Unknown
}
