//! Reads the statements of a graph's text, and builds it as it goes.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::BODIES_VERSION;
use super::values::{Name, expected, integer, is_foreign, name, text};
use crate::dim::{Condition, Dim, Symbol, parse_conditions};
use crate::error::{Error, Result, did_you_mean, error};
use crate::files::file_beside;
use crate::graph::{Builder, Graph, Import};
use crate::lang::{self, Diagnostics, Foreign, Op, Reader, Source, Span, Syntax};
use crate::op::{Context, NodeId, Sort, Value};
use crate::tensor::MappedFile;

/// The most outputs that a foreign call may have.
const MAX_OUTPUTS: usize = 1 << 20;

const STATEMENTS: [&str; 8] = [
    "data", "uses", "input", "assume", "let", "call", "envelope", "output",
];

/// An error, and the place that it is about.
pub struct Fault(Span, Error);

pub type Read<T> = Result<T, Fault>;

/// Ties an error to a place: `.map_err(at(syntax))`.
pub fn at(syntax: &Syntax) -> impl Fn(Error) -> Fault {
    |error| Fault(syntax.at.clone(), error)
}

pub struct Parser<'a> {
    pub builder: Builder,
    options: &'a Import,
    path: Option<&'a Path>,
    pub side_file: Option<MappedFile>,
    /// The ops that `uses` takes from the user's rules, even if a built-in op has that name.
    pub users_ops: FxHashSet<Arc<str>>,
    pub tensors: FxHashMap<Name, NodeId>,
    calls: FxHashMap<Name, NodeId>,
    /// What the file's symbols stand for, where the user has replaced the shapes that had them.
    pub replaced: FxHashMap<Symbol, Dim>,
    /// Each symbol that is a size of an input in the file, with that size as it now is.
    declared: Vec<(Symbol, Dim)>,
    past_inputs: bool,
    pub version: i64,
    /// The name that the statement being read defines.
    pub subject: Arc<str>,
}

pub fn read(source: Arc<Source>, path: Option<&Path>, options: &Import) -> Result<Graph> {
    let mut parser = Parser::new(options.builder(), options, path);
    let mut errors = Diagnostics::default();
    let mut kind = crate::ErrorKind::Model;
    let outcome = parser.statements(&source, &mut errors);
    // After a syntax error, whatever else went wrong only follows from it.
    if let Err(Fault(place, error)) = outcome
        && errors.len() == 0
    {
        errors.report(&place, error.to_string());
        kind = error.kind();
    }
    errors.finish(kind)?;
    parser.builder.finish()
}

/// The clauses after the fixed part of a statement, each of which is taken once.
pub struct Clauses<'s>(Vec<&'s Syntax>);

impl<'s> Clauses<'s> {
    pub fn take(&mut self, keyword: &str) -> Option<(&'s Syntax, &'s [Syntax])> {
        let found = self
            .0
            .iter()
            .position(|clause| clause.call().is_some_and(|(head, _)| head == keyword));
        let clause = self.0.remove(found?);
        Some((clause, clause.call()?.1))
    }

    /// The item of a clause that has one.
    pub fn single(&mut self, keyword: &str) -> Read<Option<&'s Syntax>> {
        match self.take(keyword) {
            Some((_, [item])) => Ok(Some(item)),
            Some((clause, _)) => Err(expected(clause, &format!("one item in `({keyword} ...)`"))),
            None => Ok(None),
        }
    }

    fn finish(self) -> Read<()> {
        self.0.first().map_or(Ok(()), |extra| {
            Err(expected(extra, "the end of the statement"))
        })
    }
}

impl<'a> Parser<'a> {
    pub fn new(builder: Builder, options: &'a Import, path: Option<&'a Path>) -> Self {
        Self {
            builder,
            options,
            path,
            side_file: None,
            users_ops: FxHashSet::default(),
            tensors: FxHashMap::default(),
            calls: FxHashMap::default(),
            replaced: FxHashMap::default(),
            declared: Vec::new(),
            past_inputs: false,
            version: 1,
            subject: "".into(),
        }
    }

    fn statements(&mut self, source: &Arc<Source>, errors: &mut Diagnostics) -> Read<()> {
        let mut reader = Reader::new(source.clone());
        let end = |message: &str| {
            Fault(
                Span::new(source, source.text.trim_end().len()),
                error!(Model, "{message}"),
            )
        };
        let first = reader.next(errors);
        self.version = header(&first.ok_or_else(|| end("expected `(graph 1)`"))?)?;
        while let Some(statement) = reader.next(errors)
            && errors.len() == 0
        {
            self.statement(&statement)?;
            if matches!(statement.call(), Some(("output", _))) {
                return reader.next(errors).map_or(Ok(()), |extra| {
                    Err(expected(&extra, "nothing after `output`"))
                });
            }
        }
        Err(end("the text ends before its `(output ...)`"))
    }

    pub fn statement(&mut self, statement: &Syntax) -> Read<()> {
        let (keyword, items) = statement
            .call()
            .ok_or_else(|| expected(statement, "a statement such as `(let ...)`"))?;
        if !matches!(keyword, "data" | "uses" | "input") && !self.past_inputs {
            self.end_inputs().map_err(at(statement))?;
        }
        let malformed = |usage: &str| {
            Err(at(statement)(error!(
                Model,
                "expected `({keyword} {usage})`"
            )))
        };
        match (keyword, items) {
            ("data", [file]) => {
                let side_file = self.open_side_file(&text(file)?);
                self.side_file = Some(side_file.map_err(at(file))?);
            }
            ("data", _) => return malformed("\"FILE\""),
            ("uses", ops) => {
                for op in ops {
                    self.uses(op)?;
                }
            }
            ("input", _) if self.past_inputs => {
                return Err(at(statement)(error!(
                    Model,
                    "inputs come before all ops and assumptions"
                )));
            }
            ("input", [name, rest @ ..]) => self.input(statement, name, rest)?,
            ("input", _) => return malformed("NAME DTYPE SIZE..."),
            ("assume", [condition, clauses @ ..]) => {
                self.assume(condition, Clauses(clauses.iter().collect()))?
            }
            ("assume", _) => return malformed("\"CONDITION\""),
            ("let" | "call", [defined, value, clauses @ ..]) => {
                self.define(
                    keyword == "call",
                    defined,
                    value,
                    Clauses(clauses.iter().collect()),
                )?;
            }
            ("let" | "call", _) => return malformed("NAME (OP ARGUMENT...)"),
            ("envelope", [data]) => self.builder.graph_mut().envelope = Some(self.bytes(data)?),
            ("envelope", _) => return malformed("DATA"),
            ("output", outputs) => {
                for output in outputs {
                    self.output(output)?;
                }
            }
            _ => {
                let hint = did_you_mean(keyword, STATEMENTS);
                return Err(at(statement)(error!(
                    Model,
                    "unknown statement `{keyword}`{hint}"
                )));
            }
        }
        Ok(())
    }

    fn open_side_file(&self, name: &str) -> Result<MappedFile> {
        match self.path {
            Some(path) => MappedFile::open(&file_beside(path, name)?),
            None => Err(error!(Io, "only a file can have a side file")),
        }
    }

    fn uses(&mut self, op: &Syntax) -> Read<()> {
        let word = op.word().ok_or_else(|| expected(op, "the name of an op"))?;
        if !self
            .options
            .rules
            .op(word)
            .is_ok_and(|op| op.builtin_name().is_none())
        {
            return Err(at(op)(error!(
                Unsupported,
                "`{word}` is not built in; load the rule file that defines it"
            )));
        }
        self.users_ops.insert(word.into());
        Ok(())
    }

    fn input(&mut self, statement: &Syntax, defined: &Syntax, rest: &[Syntax]) -> Read<()> {
        let own = self.new_name(defined)?;
        let (default, declaration) = match rest
            .split_last()
            .map(|(last, before)| (last.call(), before))
        {
            Some((Some(("default", [data])), before)) => (Some(self.array(data)?), before),
            _ => (None, rest),
        };
        let (dtype, shape) = self.declaration(statement, declaration, &|_| true)?;
        let id = self
            .options
            .input(&mut self.builder, &own.text, dtype, shape.clone(), default);
        let id = id.map_err(at(statement))?;
        let now = self
            .builder
            .type_of(id)
            .map(|ty| ty.shape.clone())
            .or(shape.clone());
        let sizes = shape.iter().flatten().zip(now.into_iter().flatten());
        self.declared
            .extend(sizes.filter_map(|(old, new)| Some((old.as_symbol()?.clone(), new))));
        self.tensors.insert(own, id);
        Ok(())
    }

    /// Sizes that had one symbol in the file stay equal, whatever the user has put in their place.
    fn end_inputs(&mut self) -> Result<()> {
        self.past_inputs = true;
        for (symbol, size) in std::mem::take(&mut self.declared) {
            self.builder
                .blame(format!("the inputs that share the size `{symbol}`"));
            let first = self.replaced.entry(symbol).or_insert_with(|| size.clone());
            self.builder.require(first.equals(&size).into())?;
        }
        self.options.assume(&mut self.builder)
    }

    fn assume(&mut self, condition: &Syntax, mut clauses: Clauses) -> Read<()> {
        let written = text(condition)?;
        let source = clauses.single("from")?.map(text).transpose()?;
        self.builder
            .blame(source.unwrap_or_else(|| format!("the assumption `{written}`").into()));
        for Condition(relations) in parse_conditions(&written).map_err(at(condition))? {
            let side = |dim| self.checked(condition, dim, &|symbol| symbol.starts_with('_'));
            let relations = relations.iter().map(|relation| {
                Ok(crate::dim::Relation {
                    left: side(&relation.left)?,
                    right: side(&relation.right)?,
                    ..*relation
                })
            });
            let relations = relations.collect::<Read<_>>()?;
            self.builder
                .require(Condition(relations))
                .map_err(at(condition))?;
        }
        clauses.finish()
    }

    fn new_name(&self, syntax: &Syntax) -> Read<Name> {
        let new = name(syntax)?;
        if self.tensors.contains_key(&new) || self.calls.contains_key(&new) {
            return Err(at(syntax)(error!(Model, "`{}` is defined twice", new.text)));
        }
        Ok(new)
    }

    fn define(
        &mut self,
        is_call: bool,
        defined: &Syntax,
        value: &Syntax,
        mut clauses: Clauses,
    ) -> Read<()> {
        let own = self.new_name(defined)?;
        let label = clauses.single("label")?.map(text).transpose()?;
        self.subject = label.clone().unwrap_or_else(|| own.text.clone());
        // A label belongs to the op, which for a foreign result is its call.
        let mut call = None;
        let id = match value.call() {
            Some((op @ ("if" | "loop" | "scan"), operands)) if is_call => {
                self.control(value, op, operands, &mut clauses)?
            }
            _ if is_call => self.foreign_call(value, &mut clauses)?,
            _ if is_foreign(value) => {
                let call = *call.insert(self.foreign_call(value, &mut clauses)?);
                self.result(value, call, 0, &mut clauses)?
            }
            Some(("result", [call, index])) => {
                let found = self.calls.get(&name(call)?).copied();
                let call = found.ok_or_else(|| expected(call, "the name of an earlier `call`"))?;
                self.result(value, call, integer(index)?, &mut clauses)?
            }
            _ => self.tensor(value)?,
        };
        if let Some(label) = label {
            self.builder.label(call.unwrap_or(id), &label);
        }
        if is_call {
            self.calls.insert(own, id);
        } else {
            if !own.local {
                self.builder.name(id, &own.text);
            }
            self.tensors.insert(own, id);
        }
        clauses.finish()
    }

    /// A foreign call within an expression, which has one output and no clause.
    pub fn foreign(&mut self, call: &Syntax) -> Read<NodeId> {
        let clauses = &mut Clauses(Vec::new());
        let id = self.foreign_call(call, clauses)?;
        self.result(call, id, 0, clauses)
    }

    fn foreign_call(&mut self, call: &Syntax, clauses: &mut Clauses) -> Read<NodeId> {
        let (head, items) = match call.list() {
            Some([head, items @ ..]) if is_foreign(call) => (head, items),
            _ => return Err(expected(call, "a foreign op, as `(domain.Name ...)`")),
        };
        let captures = clauses
            .take("captures")
            .map(|(_, names)| names)
            .unwrap_or_default();
        let mut foreign = Foreign {
            name: name(head)?.text,
            version: clauses.single("version")?.map_or(Ok(0), integer)?,
            outputs: clauses.single("outputs")?.map_or(Ok(1), integer)?,
            instance: clauses.single("instance")?.map_or(Ok(0), integer)?,
            captures: captures.iter().map(text).collect::<Read<_>>()?,
            attributes: Vec::new(),
        };
        let mut inputs = Vec::new();
        for item in items {
            match (attribute(item), item.word()) {
                (Some((key, value)), _) => foreign.attributes.push((key, self.attribute(value)?)),
                (_, Some("none")) => inputs.push(Value::None),
                _ => inputs.push(self.tensor(item)?.into()),
            }
        }
        lang::sort_attributes(&mut foreign.attributes).map_err(at(call))?;
        if foreign.captures.len() > inputs.len() {
            return Err(at(call)(error!(
                Model,
                "there are more captures than inputs"
            )));
        }
        if foreign.outputs > MAX_OUTPUTS {
            return Err(at(call)(error!(
                Limit,
                "a call has at most {MAX_OUTPUTS} outputs"
            )));
        }
        self.builder.foreign(foreign, inputs).map_err(at(call))
    }

    fn attribute(&mut self, syntax: &Syntax) -> Read<Value> {
        let value = self.value(syntax, Sort::Any)?;
        let mut fixed = true;
        value.for_each_leaf(&mut |leaf| {
            fixed &= leaf.as_tensor().is_none()
                && leaf.as_dim().is_none_or(|dim| dim.as_int().is_some());
        });
        if fixed {
            Ok(value)
        } else {
            Err(expected(syntax, "a constant"))
        }
    }

    /// With neither `means` nor `type`, the rules or the bodies say what a result is.
    fn result(
        &mut self,
        place: &Syntax,
        call: NodeId,
        index: usize,
        clauses: &mut Clauses,
    ) -> Read<NodeId> {
        let node = self.builder.graph().node(call).clone();
        let outputs = match &node.op {
            Op::Control(control) => control.results(),
            op => op.as_foreign().map_or(0, |foreign| foreign.outputs),
        };
        if index >= outputs {
            return Err(at(place)(error!(Model, "the call has {outputs} outputs")));
        }
        let source = format!("node `{}` ({})", self.subject, node.op.name());
        let result = if let Some(meaning) = clauses.single("means")? {
            let meaning = self.tensor(meaning)?;
            self.builder.blame(source);
            lang::result_meaning(&mut self.builder, call, index, meaning)
        } else if let Some((clause, items)) = clauses.take("type") {
            let binds = |symbol: &str| {
                symbol.starts_with('_') && items.iter().any(|item| item.word() == Some(symbol))
            };
            let (dtype, shape) = self.declaration(clause, items, &binds)?;
            self.builder.blame(source);
            self.builder.result(call, index, dtype, shape)
        } else {
            self.builder.blame(source);
            self.inferred_result(call, index)
        };
        result.map_err(at(place))
    }

    fn inferred_result(&mut self, call: NodeId, index: usize) -> Result<NodeId> {
        if self.builder.graph().node(call).op.as_control().is_some() {
            let ty = self.builder.control_types(call).swap_remove(index);
            return self.builder.partial_result(call, index, ty);
        }
        match self.builder.meanings(call)? {
            Some(meanings) => lang::result_meaning(&mut self.builder, call, index, meanings[index]),
            None => self.builder.result(call, index, None, None),
        }
    }

    fn output(&mut self, output: &Syntax) -> Read<()> {
        let own = name(output)?;
        let id = self.named(output)?;
        self.builder.output(&own.text, id).map_err(at(output))
    }
}

/// The version that the first statement gives.
fn header(first: &Syntax) -> Read<i64> {
    let Some(("graph", [version])) = first.call() else {
        return Err(expected(first, "`(graph 1)` at the start"));
    };
    match integer(version)? {
        known @ 1..=BODIES_VERSION => Ok(known),
        other => Err(at(version)(error!(
            Unsupported,
            "this is version {other}; this eggshape reads up to {BODIES_VERSION}"
        ))),
    }
}

/// The key and the value of `(:key value)`.
fn attribute(syntax: &Syntax) -> Option<(Arc<str>, &Syntax)> {
    let [key, value] = syntax.list()? else {
        return None;
    };
    Some((name(key).ok()?.text.strip_prefix(':')?.into(), value))
}
