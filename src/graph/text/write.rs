//! Prints a graph: one op to a line, each with its type in a comment.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::BODIES_VERSION;
use super::arrays::{to_hex, words};
use crate::dim::{Constraint, Dim};
use crate::error::join;
use crate::graph::control::{Along, Control, Flow};
use crate::graph::{Graph, Input, Store};
use crate::lang::{self, Foreign, Node, Op, literal, quote};
use crate::op::{CONSTANT, NodeId, RESULT, Sort, Value};
use crate::tensor::{DType, Tensor};

/// Arrays of up to this many elements are spelled out, and raw data of up to this many bytes is inline.
const MAX_SPELLED: usize = 256;
const MAX_INLINE_BYTES: usize = 2048;

/// How many elements share a line. A constant without a name that fits one stands where it is used.
const ROW: usize = 8;

pub fn header(graph: &Graph, side_file: Option<&str>) -> String {
    // A graph is written in the oldest version that can hold it.
    let has_bodies = graph
        .nodes
        .iter()
        .any(|node| node.op.as_control().is_some());
    let version = if has_bodies { BODIES_VERSION } else { 1 };
    match side_file {
        Some(name) => format!("(graph {version})\n(data {})\n", quote(name)),
        None => format!("(graph {version})\n"),
    }
}

/// All that follows the header. Without a store, large data is inline too.
pub fn body(graph: &Graph, store: Option<&mut Store>) -> String {
    let mut side_file = store.map(|store| SideFile {
        store,
        offsets: FxHashMap::default(),
    });
    statements(graph, &mut side_file)
}

fn statements(graph: &Graph, side_file: &mut Option<SideFile>) -> String {
    let mut writer = Writer {
        graph,
        side_file,
        names: names(graph),
        words: FxHashMap::default(),
        locals: 0,
        hidden: FxHashSet::default(),
        text: String::new(),
    };
    writer.graph();
    writer.text
}

struct SideFile<'s> {
    store: &'s mut Store,
    /// Where each array lies, so that one which several bodies have is stored once.
    offsets: FxHashMap<Tensor, usize>,
}

struct Writer<'a, 's> {
    graph: &'a Graph,
    side_file: &'a mut Option<SideFile<'s>>,
    names: FxHashMap<NodeId, Vec<&'a str>>,
    /// How each node that has been written is referred to.
    words: FxHashMap<NodeId, String>,
    locals: usize,
    /// Users' ops that share a name with a built-in op of this graph, and so give way to their bodies.
    hidden: FxHashSet<&'a str>,
    text: String,
}

/// The names of each node. Those of inputs and outputs win over any other use of the same name.
fn names(graph: &Graph) -> FxHashMap<NodeId, Vec<&str>> {
    let mut nodes: IndexMap<&str, NodeId> = graph
        .names
        .iter()
        .map(|(name, &id)| (&**name, id))
        .collect();
    nodes.extend(graph.outputs.iter().map(|(name, id)| (&**name, *id)));
    nodes.extend(graph.inputs.iter().map(|input| (input.name(), input.node)));
    let mut names = FxHashMap::<_, Vec<_>>::default();
    for (name, id) in nodes {
        names.entry(id).or_default().push(name);
    }
    names
}

impl<'a> Writer<'a, '_> {
    fn graph(&mut self) {
        let graph = self.graph;
        let ops = || graph.nodes.iter().map(|node| &node.op);
        let builtin: FxHashSet<_> = ops().filter_map(Op::builtin_name).collect();
        self.hidden = ops()
            .filter_map(users_name)
            .filter(|name| builtin.contains(name))
            .collect();
        let nodes = self.nodes();
        let used = nodes
            .iter()
            .filter_map(|&id| users_name(&graph.node(id).op));
        let used: IndexSet<_> = used.filter(|name| !self.hidden.contains(name)).collect();
        if !used.is_empty() {
            self.line(format!("(uses {})", join(used, " ")));
        }
        self.line(String::new());
        for input in &graph.inputs {
            self.input(input);
        }

        // A constraint on a size that depends on data comes after the node that binds it.
        let mut constraints: FxHashMap<Option<NodeId>, Vec<&Constraint>> = FxHashMap::default();
        for constraint in graph.constraints() {
            let symbols = constraint.condition.symbols();
            let binders = symbols
                .iter()
                .filter_map(|symbol| graph.binders.get(symbol));
            constraints
                .entry(binders.max().copied())
                .or_default()
                .push(constraint);
        }
        self.assumptions(constraints.remove(&None));
        self.line(String::new());
        let nodes: FxHashSet<NodeId> = nodes.into_iter().collect();
        for id in graph.ids() {
            if nodes.contains(&id) {
                self.node(id);
            }
            self.assumptions(constraints.remove(&Some(id)));
        }
        self.line(String::new());
        if let Some(envelope) = &graph.envelope {
            let data = self.blob(envelope);
            self.line(format!("(envelope {data})"));
        }
        self.line(form(
            "output",
            graph.outputs.iter().map(|(name, _)| word(name)),
        ));
    }

    fn assumptions(&mut self, constraints: Option<Vec<&Constraint>>) {
        for constraint in constraints.into_iter().flatten() {
            let check = quote(&constraint.check());
            let source = quote(&constraint.source);
            self.line(format!("(assume {check} (from {source}))"));
        }
    }

    /// The nodes that the outputs and the named tensors need, with the meanings of foreign results.
    fn nodes(&self) -> Vec<NodeId> {
        let graph = self.graph;
        let mut needed = vec![false; graph.nodes.len()];
        for id in self.names.keys() {
            needed[id.index()] = true;
        }
        for id in graph.ids().rev() {
            if !needed[id.index()] {
                continue;
            }
            let node = graph.node(id);
            let mut sources = graph.dependencies(id);
            if node.op.is(RESULT) || self.is_hidden(node) {
                sources.extend(node.meaning);
            }
            for source in sources {
                needed[source.index()] = true;
            }
        }
        graph.ids().filter(|id| needed[id.index()]).collect()
    }

    fn is_hidden(&self, node: &Node) -> bool {
        users_name(&node.op).is_some_and(|name| self.hidden.contains(name))
    }

    fn line(&mut self, line: String) {
        self.text.extend([&line, "\n"]);
    }

    fn input(&mut self, input: &Input) {
        let mut items = vec![word(input.name())];
        items.extend(declaration(input.dtype, input.shape()));
        items.extend(
            input
                .default()
                .map(|data| format!("(default {})", self.array(data))),
        );
        self.line(form("input", items));
        self.words.insert(input.node, word(input.name()));
    }

    /// Writes the statement of a node, if it needs one, and one more for each of its other names.
    fn node(&mut self, id: NodeId) {
        let names = self.names.get(&id).into_iter().flatten();
        let names: Vec<String> = names.map(|name| word(name)).collect();
        if !self.words.contains_key(&id) {
            self.definition(id, names.first().cloned());
        }
        for name in names {
            let own = &self.words[&id];
            if name != *own {
                self.line(format!("(let {name} {own})"));
            }
        }
    }

    fn definition(&mut self, id: NodeId, name: Option<String>) {
        let node = self.graph.node(id);
        let mut labelled = id;
        let (keyword, mut items) = match &node.op {
            Op::Foreign(foreign) if foreign.outputs == 1 => return,
            Op::Foreign(foreign) => ("call", self.call(foreign, node)),
            Op::Control(control) => ("call", self.control(control, node)),
            op if op.is(RESULT) => ("let", self.result(node, &mut labelled)),
            op if op.is(CONSTANT) && self.in_place(id).is_some() => return,
            op if op.is(CONSTANT) => ("let", vec![self.array(node.args().array(0))]),
            _ => ("let", vec![self.expression(node)]),
        };
        let labels = &self.graph.labels;
        if let Some(label) = labels.get(&labelled).or(labels.get(&id)) {
            items.push(format!("(label {})", quote(label)));
        }
        let own = name.unwrap_or_else(|| {
            self.locals += 1;
            format!("%{}", self.locals)
        });
        let mut line = format!("({keyword} {own} {})", items.join(" "));
        let states_type = node.op.is(CONSTANT) || (node.op.is(RESULT) && node.meaning.is_none());
        if let Some(ty) = &node.info.ty
            && !states_type
        {
            line += &format!("  ; {ty}");
        }
        self.line(line);
        self.words.insert(id, own);
    }

    /// The data of a constant that is written where it is used.
    fn in_place(&self, id: NodeId) -> Option<&'a Tensor> {
        let node = self.graph.node(id);
        if !node.op.is(CONSTANT) || self.names.contains_key(&id) {
            return None;
        }
        Some(node.args().array(0)).filter(|array| array.len() <= ROW)
    }

    fn expression(&mut self, node: &Node) -> String {
        if let Some(meaning) = node.meaning
            && self.is_hidden(node)
        {
            return self.tensor(meaning);
        }
        let numbers = self.bare_numbers(node);
        let params = node.op.params();
        let args = node.args.iter().zip(params).zip(numbers);
        let args =
            args.map(|((arg, (_, sort)), number)| number.unwrap_or_else(|| self.value(arg, sort)));
        form(node.op.name(), args)
    }

    /// For each argument, the number that reads back as it, given the dtype that its peers lend.
    fn bare_numbers(&self, node: &Node) -> Vec<Option<String>> {
        let is_scalar = |id: NodeId| {
            self.in_place(id)
                .is_some_and(|array| array.shape().is_empty())
        };
        let peers = lang::peers(&node.op, &node.args);
        let lender = peers
            .iter()
            .find(|&&id| !is_scalar(id))
            .and_then(|&id| self.graph.ty(id));
        let dtype = lender.map(|ty| ty.dtype);
        let alike = peers
            .iter()
            .all(|&id| !is_scalar(id) || self.graph.ty(id).map(|ty| ty.dtype) == dtype);
        let number = |(arg, (_, sort)): (&Value, (&str, Sort))| {
            if !alike || sort != Sort::Tensor {
                return None;
            }
            let array = self.in_place(arg.as_tensor()?)?;
            let word = words(array)?.pop()?;
            let read_back = lang::array(dtype?, &[], &[literal(&word)?]).ok()?;
            if read_back != *array {
                return None;
            }
            Some(word)
        };
        node.args.iter().zip(node.op.params()).map(number).collect()
    }

    /// A foreign call, and the clauses that say the rest about it.
    fn call(&mut self, foreign: &Foreign, node: &Node) -> Vec<String> {
        let mut args: Vec<_> = node
            .args
            .iter()
            .map(|arg| self.value(arg, Sort::Tensor))
            .collect();
        for (key, value) in &foreign.attributes {
            args.push(form(
                &head(&format!(":{key}")),
                [self.value(value, Sort::Any)],
            ));
        }
        let mut items = vec![form(&head(&foreign.name), args)];
        if foreign.version != 0 {
            items.push(form("version", [foreign.version]));
        }
        if foreign.outputs != 1 {
            items.push(form("outputs", [foreign.outputs]));
        }
        if !foreign.captures.is_empty() {
            let names = foreign.captures.iter().map(|name| quote(name));
            items.push(form("captures", names));
        }
        if foreign.instance != 0 {
            items.push(form("instance", [foreign.instance]));
        }
        items
    }

    /// An `if`, a `loop` or a `scan`, and its clauses.
    fn control(&mut self, control: &Control, node: &Node) -> Vec<String> {
        let along = |along: Along| {
            let direction = if along.backward {
                "backward"
            } else {
                "forward"
            };
            vec![along.axis.to_string(), direction.into()]
        };
        let args = node.args.iter().map(|arg| self.value(arg, Sort::Tensor));
        let mut items = vec![form(control.name(), args)];
        if control.carried > 0 {
            items.push(form("carried", [control.carried]));
        }
        if let Flow::Scan(scanned) = &control.flow {
            items.extend(scanned.iter().map(|&axis| form("scanned", along(axis))));
        }
        for stack in &control.stacked {
            let mut parts = along(stack.along);
            parts.extend(stack.empty.as_ref().map(|empty| self.array(empty)));
            items.push(form("stacked", parts));
        }
        for body in &control.bodies {
            let mut text = String::from("\n  (body");
            for line in statements(body, self.side_file).lines() {
                if !line.is_empty() {
                    text.extend(["\n    ", line]);
                }
            }
            items
                .last_mut()
                .expect("the op comes first")
                .extend([&text, ")"]);
        }
        items
    }

    /// A call that has one output shares a line with it, and `labelled` then becomes the call.
    fn result(&mut self, node: &Node, labelled: &mut NodeId) -> Vec<String> {
        let call = node.args().tensor(0);
        let mut items = match self.graph.node(call) {
            own @ Node {
                op: Op::Foreign(foreign),
                ..
            } if foreign.outputs == 1 => {
                *labelled = call;
                self.call(foreign, own)
            }
            _ => vec![format!("(result {} {})", self.words[&call], node.args[1])],
        };
        items.push(match node.meaning {
            Some(meaning) => format!("(means {})", self.tensor(meaning)),
            None => {
                let dtype = match node.args[2] {
                    Value::DType(dtype) => Some(dtype),
                    _ => None,
                };
                let shape = match node.args[3] {
                    Value::List(_) => Some(node.args().dims(3)),
                    _ => None,
                };
                form("type", declaration(dtype, shape.as_deref()))
            }
        });
        items
    }

    fn tensor(&mut self, id: NodeId) -> String {
        match self.in_place(id) {
            Some(array) => self.array(array),
            None => self.words[&id].clone(),
        }
    }

    fn value(&mut self, value: &Value, sort: Sort) -> String {
        match value {
            Value::Tensor(id) if sort == Sort::Tensor => self.tensor(*id),
            Value::Tensor(id) => format!("(tensor {})", self.tensor(*id)),
            Value::List(items) => form(
                "list",
                items
                    .iter()
                    .map(|item| self.value(item, sort.item().unwrap_or(Sort::Any))),
            ),
            Value::Dim(size) => dim(size),
            Value::Text(text) => quote(text),
            Value::Array(array) => self.array(array),
            Value::Blob(bytes) => self.blob(bytes),
            Value::Float(_) => value.to_string().to_lowercase(),
            Value::None | Value::Bool(_) | Value::DType(_) => value.to_string(),
        }
    }

    fn array(&mut self, array: &Tensor) -> String {
        let is_large = array.len() > MAX_SPELLED;
        let spelled = if is_large { None } else { words(array) };
        let data = match spelled {
            Some(parts) if array.dtype().is_complex() => rows(
                &parts
                    .chunks(2)
                    .map(|parts| form("list", parts))
                    .collect::<Vec<_>>(),
            ),
            Some(elements) => rows(&elements),
            None => self.raw(array, is_large),
        };
        format!(
            "(const {} {} {data})",
            array.dtype(),
            form("list", array.shape())
        )
    }

    fn blob(&mut self, bytes: &bytes::Bytes) -> String {
        let data = Tensor::from_shared(DType::U8, &[bytes.len()], bytes.clone());
        self.raw(
            &data.expect("bytes fit their own length"),
            bytes.len() > MAX_INLINE_BYTES,
        )
    }

    fn raw(&mut self, data: &Tensor, large: bool) -> String {
        match self.side_file {
            Some(SideFile { store, offsets }) if large => {
                let offset = offsets
                    .entry(data.clone())
                    .or_insert_with(|| store.add(data));
                format!("(stored {offset} {})", data.bytes().len())
            }
            _ => format!("(bytes \"{}\")", to_hex(data.bytes())),
        }
    }
}

fn users_name(op: &Op) -> Option<&str> {
    match op {
        Op::Composite(op) if !op.builtin => Some(&op.name),
        _ => None,
    }
}

fn form(head: &str, items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut text = format!("({head}");
    for item in items {
        text += &format!(" {item}");
    }
    text + ")"
}

/// A list of elements. One that is too long for a line starts on the next.
fn rows(elements: &[String]) -> String {
    let start = if elements.len() > ROW { "\n  " } else { " " };
    let mut text = String::from("(list");
    for row in elements.chunks(ROW) {
        text.extend([start, &row.join(" ")]);
    }
    text + ")"
}

/// A dtype and sizes, either of which is `none` if it is not known.
fn declaration(dtype: Option<DType>, shape: Option<&[Dim]>) -> Vec<String> {
    let sizes = shape.map_or(vec!["none".into()], |shape| shape.iter().map(dim).collect());
    std::iter::once(dtype.map_or("none", DType::name).into())
        .chain(sizes)
        .collect()
}

fn dim(size: &Dim) -> String {
    match size.parts() {
        Some((operator, operands)) => form(operator.name(), operands.iter().map(dim)),
        None => size.to_string(),
    }
}

/// A foreign op's name or an attribute's, quoted unless it is one token.
fn head(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || (c.is_ascii_graphic() && !"();\"".contains(c));
    if !text.is_empty() && text.chars().all(plain) {
        text.into()
    } else {
        quote(text)
    }
}

/// A tensor's name, quoted also where it would read as something else.
fn word(name: &str) -> String {
    if name.starts_with('%') || literal(name).is_some() {
        quote(name)
    } else {
        head(name)
    }
}
