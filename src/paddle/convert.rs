//! Builds the graph of a program, one op at a time, by the forms in `rules/paddle/`.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::control::{IF, WHILE, YIELD};
use super::program::{Id, Operation, Program, Recorded, with_nested};
use crate::dim::{Dim, identifier};
use crate::error::{ErrorKind, Result, bail, ensure, error, join};
use crate::graph::{Builder, Graph, Import};
use crate::lang::{self, Foreign, Rules};
use crate::op::{Args, Context, NodeId, Value};
use crate::tensor::Tensor;

const DATA: &str = "pd_op.data";
const FETCH: &str = "pd_op.fetch";
const COMBINE: &str = "builtin.combine";
const SPLIT: &str = "builtin.split";

/// In-place ops whose result is the memory of their first operand, in another shape.
const VIEWS: [&str; 5] = ["flatten", "reshape", "squeeze", "unsqueeze", "transpose"];

/// In-place ops that leave their first operand alone.
const KEEP_OPERAND: [&str; 2] = ["batch_norm", "rnn"];

/// Refuses a program with ops that no form defines, and names them all.
pub fn check_known(program: &Program, rules: &Rules) -> Result<()> {
    let known = |name: &str| {
        [DATA, FETCH, COMBINE, SPLIT, IF, WHILE, YIELD].contains(&name)
            || rules.defines(plain_name(name))
    };
    let unknown: IndexSet<_> = with_nested(&program.ops)
        .into_iter()
        .map(|op| &op.name)
        .filter(|name| !known(name))
        .collect();
    let names = join(unknown.iter().map(|name| format!("`{name}`")), ", ");
    ensure!(
        unknown.is_empty(),
        Unsupported,
        "these ops are not supported: {names}; a rule file can define them"
    );
    Ok(())
}

/// The name of an op without the mark of its in-place variant.
fn plain_name(name: &str) -> &str {
    name.strip_suffix('_').unwrap_or(name)
}

pub fn convert(
    program: &Program,
    weights: IndexMap<&str, Tensor>,
    options: &Import,
) -> Result<Graph> {
    let ops = with_nested(&program.ops).into_iter();
    let used = ops.flat_map(|op| op.operands.iter().copied()).collect();
    let mut builder = options.builder();
    let mut converter = Converter::new(&mut builder, &used);
    for op in program.ops.iter().filter(|op| op.name == DATA) {
        converter
            .input(op, options)
            .map_err(|error| error.with_node(Some(&op.place)).at(&op.place))?;
    }
    options.assume(converter.builder)?;
    for parameter in &program.parameters {
        let constant = converter
            .builder
            .constant(weights[parameter.name.as_str()].clone())?;
        converter.store(parameter.id, constant.into())?;
        converter.builder.name_once(constant, &parameter.name);
    }
    for op in program.ops.iter().filter(|op| op.name != DATA) {
        converter
            .operation(op)
            .map_err(|error| error.with_node(Some(&op.place)).at(&op.place))?;
    }
    converter.add_outputs()?;
    builder.finish()
}

/// Adds the ops of one block to a builder.
pub struct Converter<'p, 'b> {
    pub builder: &'b mut Builder,
    /// What each piece of Paddle's memory holds by now: a tensor, or a list of them.
    contents: Vec<Value>,
    /// Where each result lies. An in-place op shares the place of its operand, and overwrites it.
    storage: FxHashMap<Id, usize>,
    /// For the place of each view, that of the tensor whose memory it shows.
    viewed: FxHashMap<usize, usize>,
    /// For memory that has been overwritten: through which place, and how many places there were.
    written: FxHashMap<usize, (usize, usize)>,
    /// How many of the first places belong to the blocks around this one.
    pub borrowed: usize,
    /// The values that any op of the program reads.
    pub used: &'p FxHashSet<Id>,
    /// The position, the name and the tensor of each output.
    fetched: Vec<(Option<i64>, &'p str, NodeId)>,
}

impl<'p, 'b> Converter<'p, 'b> {
    pub fn new(builder: &'b mut Builder, used: &'p FxHashSet<Id>) -> Self {
        Self {
            builder,
            contents: Vec::new(),
            storage: FxHashMap::default(),
            viewed: FxHashMap::default(),
            written: FxHashMap::default(),
            borrowed: 0,
            used,
            fetched: Vec::new(),
        }
    }

    /// The file does not say which dynamic sizes are equal, so each gets a symbol of its own.
    fn input(&mut self, op: &Operation, options: &Import) -> Result<()> {
        let (Some(name), [(id, ty)]) = (op.attribute("name").as_text(), &op.results[..]) else {
            bail!(Model, "an input has a name and one result");
        };
        let (dtype, sizes) = ty.tensor()?;
        let size = |(axis, size): (usize, &Option<usize>)| {
            let mut symbol = identifier(&format!("{name}_{axis}")).to_string();
            while self.builder.facts().declares(&symbol) {
                symbol.push('_');
            }
            size.map_or_else(|| Dim::symbol(&symbol), Dim::from)
        };
        let shape = sizes.iter().enumerate().map(size).collect();
        let input = options.input(self.builder, name, Some(dtype), Some(shape), None)?;
        self.store(*id, input.into())
    }

    pub fn operation(&mut self, op: &'p Operation) -> Result<()> {
        let operands = op
            .operands
            .iter()
            .map(|&id| self.load(id))
            .collect::<Result<Vec<_>>>()?;
        let tensors = match (op.name.as_str(), &operands[..]) {
            (FETCH, &[Value::Tensor(tensor)]) => {
                let name = op
                    .attribute("name")
                    .as_text()
                    .ok_or_else(|| error!(Model, "it has no name"))?;
                self.fetched
                    .push((op.attribute("col").as_int(), name, tensor));
                return Ok(());
            }
            (FETCH, _) => bail!(Unsupported, "an output must be one tensor"),
            (COMBINE | SPLIT, _) => Args(&operands).operands().to_vec(),
            (IF, _) => self.branch(op, &operands)?,
            (WHILE, _) => self.repeat(op, &operands)?,
            (YIELD, _) => bail!(Model, "only a block of an `if` or a `while` ends with it"),
            _ => self.apply(op, operands)?,
        };
        let mut tensors = &tensors[..];
        let short = op.name.rsplit('.').next().unwrap_or_default();
        for (id, ty) in self.wanted(op) {
            let own = tensors
                .split_off(..width(ty))
                .ok_or_else(|| error!(Model, "it has too many results"))?;
            let value = match (ty, own) {
                (Recorded::List(_), _) => Value::from(own),
                _ => own[0].into(),
            };
            if let Some(tensor) = value.as_tensor()
                && self.used.contains(id)
            {
                let name = format!("{}_{id}", plain_name(short));
                self.builder.name_once(tensor, &name);
            }
            self.store(*id, value)?;
        }
        match short.strip_suffix('_') {
            Some(name) if VIEWS.contains(&name) => self.note_view(op),
            Some(name) if !KEEP_OPERAND.contains(&name) => self.overwrite(op)?,
            _ => {}
        }
        Ok(())
    }

    /// The first result, and any up to the last one that is read. The rest serve training.
    fn wanted(&self, op: &'p Operation) -> &'p [(Id, Recorded)] {
        let last = op
            .results
            .iter()
            .rposition(|(id, _)| self.used.contains(id))
            .unwrap_or(0);
        op.results.get(..=last).unwrap_or_default()
    }

    /// The tensors of the wanted results, with lists spelled out.
    fn apply(&mut self, op: &'p Operation, operands: Vec<Value>) -> Result<Vec<NodeId>> {
        let foreign = Foreign {
            name: plain_name(&op.name).into(),
            attributes: op.attributes.clone(),
            outputs: self.wanted(op).iter().map(|(_, ty)| width(ty)).sum(),
            ..Foreign::default()
        };
        self.builder.blame(op.place.as_str());
        let define = |builder: &mut Builder| {
            let tensors = lang::define(builder, &foreign, &operands)?.unwrap_or_default();
            let typed =
                !tensors.is_empty() && tensors.iter().all(|&id| builder.type_of(id).is_some());
            ensure!(typed, Unsupported, "the type of its result is not known");
            Ok(tensors)
        };
        let has_list = operands.iter().any(|operand| operand.as_list().is_some());
        // A block may never run, so its errors wait for a run.
        let may_wait = self.builder.depth() > 0;
        match self.builder.attempt(define) {
            Err(error) if (error.kind() == ErrorKind::Unsupported || may_wait) && !has_list => {
                self.opaque(op, foreign, operands)
            }
            defined => defined,
        }
    }

    /// Leaves an op to be defined during the run, when axes and sizes that depend on data are
    /// there. Of its recorded types, only the dtype and the rank hold.
    fn opaque(
        &mut self,
        op: &'p Operation,
        foreign: Foreign,
        operands: Vec<Value>,
    ) -> Result<Vec<NodeId>> {
        let call = self.builder.foreign(foreign, operands)?;
        let results = self.wanted(op);
        self.builder.label(call, &op.place);
        let result = |(index, (_, ty)): (usize, &(Id, Recorded))| {
            let (dtype, sizes) = ty.tensor()?;
            // The recorded rank of a `squeeze` takes it that no dynamic size is 1.
            if plain_name(&op.name).ends_with(".squeeze") {
                return self.builder.result(call, index, Some(dtype), None);
            }
            let shape = sizes.iter().map(|_| self.builder.fresh_symbol()).collect();
            self.builder.result(call, index, Some(dtype), Some(shape))
        };
        results.iter().enumerate().map(result).collect()
    }

    /// Makes every name of an in-place op's first operand read its result from here on.
    fn overwrite(&mut self, op: &Operation) -> Result<()> {
        if let Some((operand, (result, _))) = op.operands.first().zip(op.results.first())
            && let Some(&place) = self.storage.get(operand)
            && let Some(written) = self.storage.insert(*result, place)
        {
            ensure!(
                self.memory(place) >= self.borrowed,
                Unsupported,
                "it overwrites a tensor from outside its block, which is not supported"
            );
            self.contents[place] = self.contents[written].clone();
            self.written
                .insert(self.memory(place), (place, self.contents.len()));
        }
        Ok(())
    }

    fn note_view(&mut self, op: &Operation) {
        if let Some((operand, (result, _))) = op.operands.first().zip(op.results.first())
            && let (Some(&place), Some(&view)) =
                (self.storage.get(operand), self.storage.get(result))
        {
            self.viewed.insert(view, self.memory(place));
        }
    }

    /// The place that stands for all those which share memory with `place`.
    fn memory(&self, place: usize) -> usize {
        self.viewed.get(&place).copied().unwrap_or(place)
    }

    /// Whether the memory of `place` has been overwritten through another since it was made.
    fn is_stale(&self, place: usize) -> bool {
        let last_write = self.written.get(&self.memory(place));
        last_write.is_some_and(|&(through, places)| place != through && place < places)
    }

    pub fn load(&self, id: Id) -> Result<Value> {
        match self.storage.get(&id) {
            Some(&place) if self.is_stale(place) => bail!(
                Unsupported,
                "it reads value {id} after that was overwritten through a view, which is not supported"
            ),
            Some(&place) => Ok(self.contents[place].clone()),
            None if id == 0 => Ok(Value::None),
            None => bail!(Model, "it reads value {id}, which no earlier op makes"),
        }
    }

    pub fn store(&mut self, id: Id, value: Value) -> Result<()> {
        let fresh = self.storage.insert(id, self.contents.len()).is_none();
        ensure!(fresh && id != 0, Model, "value {id} is made twice");
        self.contents.push(value);
        Ok(())
    }

    fn add_outputs(mut self) -> Result<()> {
        ensure!(
            !self.fetched.is_empty(),
            Model,
            "the program has no output; was it saved for inference?"
        );
        self.fetched.sort_by_key(|output| output.0);
        for (_, name, tensor) in self.fetched {
            self.builder.output(name, tensor)?;
        }
        Ok(())
    }
}

/// How many tensors a result holds.
fn width(ty: &Recorded) -> usize {
    if let Recorded::List(count) = ty {
        *count
    } else {
        1
    }
}
