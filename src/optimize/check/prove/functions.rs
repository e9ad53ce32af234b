//! The functions of the rule language, on symbolic values.
//!
//! Those that only move the items of lists, or that take known values, are left to `lang`.

use super::dtypes::DTypeVar;
use super::path::{Guard, Outcome, Path, Question, Source, Stop, Symbolic, reads_step};
use super::patterns::MAX_RANK;
use super::terms::{Head, Scalar, Term};
use crate::graph::Builder;
use crate::lang::{Expr, FUNCTIONS, Rule, Rules};
use crate::onnx::schema::OPSETS;
use crate::op::{NodeId, Sort, Value};
use crate::optimize::check::landmarks::walk_rule;
use crate::tensor::DType;

/// The functions that never look at the items of a list.
const MOVING: [&str; 10] = [
    "length", "at", "pick", "set", "remove", "take", "drop", "append", "reverse", "repeat",
];

/// The functions whose result depends on their arguments alone.
const PURE: [&str; 8] = [
    "sort",
    "range",
    "inverse",
    "subscripts",
    "wrap",
    "lowest",
    "highest",
    "int",
];

/// The longest list that a function may make.
const MAX_ITEMS: usize = 4096;

/// Whether each setting that a rule reads is an operand of arithmetic or of an inequality, or is
/// compared with `none`. One that is a text or a list then adds no way for the rule to fire.
pub fn counts_settings(rule: &Rule) -> bool {
    let is_setting =
        |expr: &&Expr| matches!(expr, Expr::Function(function, _) if function.name == "setting");
    let mut reads = 0;
    let mut counted = 0;
    let mut visit = |expr: &Expr| {
        reads += usize::from(is_setting(&expr));
        if let Expr::Function(function, args) = expr {
            let is_for_numbers = match function.name {
                "=" | "!=" => matches!(args[..], [_, Expr::Literal(Value::None)]),
                name => {
                    ["+", "-", "*", "//", "%", "min", "max", "<", "<=", ">", ">="].contains(&name)
                }
            };
            counted += usize::from(is_for_numbers) * args.iter().filter(is_setting).count();
        }
    };
    walk_rule(rule, &mut visit);
    reads == counted
}

impl Path<'_> {
    pub fn call(&mut self, name: &'static str, args: &[Symbolic]) -> Outcome<Symbolic> {
        use Symbolic::{Excluded, Fixed, Float, Int, List, Tensor, Truth};
        if let Some(result) = self.call_on_steps(name, args)? {
            return Ok(result);
        }
        Ok(match (name, args) {
            ("+" | "-" | "*" | "/" | "//" | "%" | "min" | "max" | "broadcast", _) => {
                self.arithmetic(name, args)?
            }
            ("product", [sizes]) => Int(self.terms.product(&sizes.terms()?)),
            ("total", [sizes]) => Int(self.terms.sum(&sizes.terms()?)),
            // Only a size that is not yet an integer can carry the turns of an `i32`.
            ("unwrapped", &[Int(size)]) if self.mode.in_foreign => Int(size),
            ("int", &[Int(size)]) => self.as_constant(size)?,

            ("=", [a, b]) => Truth(self.equal(a, b)?),
            ("!=", [a, b]) => Truth(self.equal(a, b)?.negated()),
            ("<", [a, b]) | (">", [b, a]) => Truth(self.compare("less", a, b)?),
            ("<=", [a, b]) | (">=", [b, a]) => Truth(self.compare("less-equal", a, b)?),
            ("not", [Truth(guard)]) => Truth(guard.negated()),
            ("contains", [Excluded, Fixed(op)]) => {
                let excluded = self.terms.flag(format!("excludes {op}"));
                Truth(self.guard(excluded))
            }
            ("contains", [list, item]) => {
                let mut lacks = Guard::known(true);
                for other in list.list()? {
                    let differs = self.equal(other, item)?.negated();
                    lacks = self.both(lacks, differs);
                }
                Truth(lacks.negated())
            }
            ("index-of", [list, item]) => self.index_of(list.list()?, item)?,
            ("setting", [Fixed(name)]) => self.setting(name.as_text().unwrap_or_default())?,

            ("shape", &[Tensor(x)]) => Symbolic::ints(&self.shape(x)),
            ("rank", &[Tensor(x)]) => Int(self.terms.int(self.shape(x).len() as i64)),
            ("axes", &[Tensor(x)]) => self.lift(&Value::list(0..self.shape(x).len()))?,
            ("dim", &[Tensor(x), ref axis]) => {
                let shape = self.shape(x);
                let position = crate::op::position(self.fixed(axis)?, shape.len());
                Int(shape[position.map_err(|_| Stop::Stuck)?])
            }
            ("count", &[Tensor(x)]) => Int(self.terms.product(&self.shape(x))),
            ("dtype", [x]) => Symbolic::DType(self.dtype_of(x)?),
            ("is-float", [x]) => self.dtype_is(self.dtype_of(x)?, DType::is_float)?.into(),
            ("is-integer", [x]) => self.dtype_is(self.dtype_of(x)?, DType::is_integer)?.into(),
            ("is-complex", [x]) => self.dtype_is(self.dtype_of(x)?, DType::is_complex)?.into(),
            ("holds", [wide, narrow]) => self.holds(wide.dtype()?, narrow.dtype()?)?.into(),
            // As elements, the ends of an integer type need no path for each such type.
            ("lowest" | "highest", &[Symbolic::DType(dtype)])
                if self.mode.knows_sizes && self.dtypes.surely(dtype, DType::is_integer) =>
            {
                let end = if name == "lowest" {
                    Scalar::Lowest
                } else {
                    Scalar::Highest
                };
                let end = self.terms.leaf(Head::Apply(end, dtype));
                Float(
                    self.terms
                        .make(Head::Apply(Scalar::Convert, DType::F64.into()), &[end]),
                )
            }
            ("is-constant", &[Tensor(x)]) => {
                let is_constant = self.constant_flag(x);
                Truth(self.guard(is_constant))
            }
            ("feeds" | "feeds-keys" | "is-spectrum", _) => {
                let feeds = self.fresh_flag();
                Truth(self.guard(feeds))
            }

            ("value", [x]) => self.value(x)?,
            ("values", [x]) => List(self.values(x)?.into()),
            ("largest", &[Tensor(x)]) => self.remember(Question::LargestOf(x), |path| {
                if path.choose(2)? == 1 {
                    return Ok(None);
                }
                Ok(Some(Float(path.fresh_element(DType::F64.into()))))
            })?,
            ("near", [x, number]) => {
                let value = self.value(x)?;
                let operands = [self.float(&value)?, self.float(number)?];
                Truth(self.predicate(Scalar::Near, operands))
            }
            ("scalar", [dtype, number]) => {
                Tensor(self.listed(dtype.dtype()?, Vec::new(), vec![number.clone()])?)
            }
            ("const", [dtype, shape, items]) => {
                Tensor(self.listed(dtype.dtype()?, shape.terms()?, items.list()?.to_vec())?)
            }
            ("apply", [Fixed(Value::Text(op)), List(args)]) => {
                let builtin = Rules::builtin();
                let op = builtin.op(op).map_err(|_| Stop::Stuck)?;
                Tensor(self.apply(&op, args.to_vec())?)
            }
            _ if MOVING.contains(&name) || PURE.contains(&name) => self.call_known(name, args)?,
            _ => {
                return Err(Stop::Unproved(format!(
                    "proofs do not cover this use of `{name}`"
                )));
            }
        })
    }

    /// What `with-epilogue` does with an item: it applies its op to a tensor and to its operands.
    /// `None` if the call is not about an item.
    fn call_on_steps(&mut self, name: &str, args: &[Symbolic]) -> Outcome<Option<Symbolic>> {
        use Symbolic::{Int, List, Step, Tensor};
        let is_step = |value: &Symbolic| matches!(value, Step(_));
        let holds_step = |arg: &Symbolic| matches!(arg, List(items) if items.iter().any(is_step));
        Ok(Some(match (name, args) {
            ("at", [step @ Step(_), Int(Term::ZERO)])
            | ("drop", [Int(Term::ONE), step @ Step(_)]) => step.clone(),
            ("append", [List(first), step @ Step(_)]) if first.len() == 1 => {
                List([first[0].clone(), step.clone()].into())
            }
            ("apply", &[Step(step), List(ref operands)]) => match operands[..] {
                [Tensor(x), Step(same)] if same == step => {
                    self.remember(Question::AfterStep(step, x), |path| {
                        let dtype = path.dtypes.fresh();
                        let shape = path.shape(x);
                        let result = path.add_node(Source::Input, vec![Tensor(x)], dtype, shape);
                        Ok(Some(Tensor(result)))
                    })?
                }
                _ => return Err(reads_step()),
            },
            _ if args.iter().any(is_step) => return Err(reads_step()),
            _ if args.iter().any(holds_step) && !MOVING.contains(&name) => return Err(reads_step()),
            _ => return Ok(None),
        }))
    }

    /// Calls the function that `lang` has. A placeholder stands for each item that it only moves.
    pub fn call_known(&mut self, name: &str, args: &[Symbolic]) -> Outcome<Symbolic> {
        let function = FUNCTIONS[name];
        let sorts = function.sorts(args.len()).ok_or(Stop::Stuck)?;
        let mut moved = Vec::new();
        let mut placeholder = |item: &Symbolic| {
            moved.push(item.clone());
            Value::Tensor(NodeId::new(moved.len() - 1))
        };
        let mut known = Vec::new();
        for (arg, sort) in args.iter().zip(sorts) {
            known.push(match sort {
                Sort::List if MOVING.contains(&name) => {
                    Value::list(arg.list()?.iter().map(&mut placeholder))
                }
                Sort::Any if MOVING.contains(&name) => placeholder(arg),
                _ => self.known(arg)?,
            });
        }
        let result = function.call(&mut Builder::with_rules(self.rules), &known);
        let restore = |path: &mut Self, value: &Value| match value {
            Value::Tensor(id) => Ok(moved[id.index()].clone()),
            other => path.lift(other),
        };
        match result.map_err(|_| Stop::Stuck)? {
            Value::List(items) if items.len() > MAX_ITEMS => {
                Err(Stop::Unproved("a list is too long".into()))
            }
            Value::List(items) => {
                let items = items.iter().map(|item| restore(self, item));
                Ok(Symbolic::List(items.collect::<Outcome<_>>()?))
            }
            value => restore(self, &value),
        }
    }

    fn known(&mut self, value: &Symbolic) -> Outcome<Value> {
        Ok(match value {
            Symbolic::Fixed(value) => value.clone(),
            Symbolic::Truth(guard) => self.decide(*guard)?.into(),
            Symbolic::Int(term) => self.settled(*term)?.into(),
            Symbolic::Float(term) => match self.number(*term) {
                Some(number) => number.into(),
                None => return Err(Stop::Unproved("it makes an integer of a float".into())),
            },
            Symbolic::DType(dtype) => self.dtype(*dtype)?.into(),
            Symbolic::List(items) => {
                let items = items.iter().map(|item| self.known(item));
                Value::List(items.collect::<Outcome<_>>()?)
            }
            Symbolic::Tensor(_) | Symbolic::Excluded => return Err(Stop::Stuck),
            Symbolic::Step(_) => return Err(reads_step()),
        })
    }

    /// The value of an integer that the constraints keep among the ranks, with a path for each.
    fn settled(&mut self, term: Term) -> Outcome<i64> {
        let end = self.terms.int(MAX_RANK as i64 + 1);
        let is_small = self.terms.in_range(&[term], &[end]);
        if self.terms.as_int(term).is_none() && self.follows(Term::TRUE, is_small)? {
            for value in 0..=MAX_RANK as i64 {
                let known = self.terms.int(value);
                let is_that = self.terms.equal(term, known);
                let is_that = self.guard(is_that);
                if self.decide(is_that)? {
                    return Ok(value);
                }
            }
            return Err(Stop::Stuck);
        }
        self.fixed(&Symbolic::Int(term))
    }

    /// The answer that `question` had before, or else a new one. `None` is an unknown value.
    pub fn remember(
        &mut self,
        question: Question,
        answer: impl FnOnce(&mut Self) -> Outcome<Option<Symbolic>>,
    ) -> Outcome<Symbolic> {
        if !self.answers.contains_key(&question) {
            let answer = answer(self)?;
            self.answers.insert(question, answer);
        }
        self.answers[&question].clone().ok_or(Stop::Stuck)
    }

    fn holds(&mut self, wide: DTypeVar, narrow: DTypeVar) -> Outcome<bool> {
        if self.dtypes.options(narrow).count() == 1 {
            let narrow = self.dtype(narrow)?;
            return self.dtype_is(wide, |wide| wide.holds(narrow));
        }
        let wide = self.dtype(wide)?;
        self.dtype_is(narrow, |narrow| wide.holds(narrow))
    }

    fn dtype_of(&self, x: &Symbolic) -> Outcome<DTypeVar> {
        match x {
            Symbolic::Tensor(id) => Ok(self.nodes[*id].dtype),
            other => other.dtype(),
        }
    }

    /// A size where a constant is needed. The optimizer may or may not know it as one.
    pub fn as_constant(&mut self, size: Term) -> Outcome<Symbolic> {
        if self.mode.knows_sizes || self.terms.as_int(size).is_some() {
            return Ok(Symbolic::Int(size));
        }
        let is_fixed = self.terms.flag(format!("fixed {}", size.id()));
        self.assume(is_fixed)?;
        Ok(Symbolic::Int(size))
    }

    pub fn opset(&mut self) -> Outcome<Symbolic> {
        let opset = self.remember(Question::Opset, |path| {
            let is_written = path.exports || path.choose(2)? == 0;
            Ok(Some(if is_written {
                Symbolic::Int(path.fresh_int())
            } else {
                Symbolic::NONE
            }))
        })?;
        if let Symbolic::Int(opset) = opset {
            self.bound(opset, (*OPSETS.start()).into(), (*OPSETS.end()).into());
        }
        Ok(opset)
    }

    pub fn bound(&mut self, term: Term, least: i128, most: i128) {
        let [least, most] = [least, most].map(|bound| self.terms.int(bound));
        for bound in [
            self.terms.at_most(least, term),
            self.terms.at_most(term, most),
        ] {
            if !self.facts.contains(&bound) {
                self.facts.push(bound);
            }
        }
    }

    fn setting(&mut self, name: &str) -> Outcome<Symbolic> {
        match name {
            "opset" => self.opset(),
            "excluded" => Ok(Symbolic::Excluded),
            "outputs" | "agreement" => Ok(Symbolic::NONE),
            "scalar-results" | "scalar-operands" | "narrowed" => {
                let is_set = self.terms.flag(name.into());
                Ok(Symbolic::Truth(self.guard(is_set)))
            }
            // The bodies of ops have not been looked at.
            _ if self.counts_settings && !self.mode.in_op => {
                let question = Question::Setting(self.terms.flag(format!("setting {name}")));
                self.remember(question, |path| {
                    Ok(Some(match path.choose(3)? {
                        0 => Symbolic::NONE,
                        1 => Symbolic::Int(path.fresh_int()),
                        _ => Symbolic::Float(path.fresh_element(DType::F64.into())),
                    }))
                })
            }
            _ => Err(Stop::Unproved(format!(
                "proofs do not cover the setting {name:?}"
            ))),
        }
    }

    fn index_of(&mut self, items: &[Symbolic], wanted: &Symbolic) -> Outcome<Symbolic> {
        for (index, item) in items.iter().enumerate() {
            let holds = self.equal(item, wanted)?.if_true;
            let proved = self.proved(holds);
            if self.decide(proved)? {
                return Ok(Symbolic::Int(self.terms.int(index as i64)));
            }
        }
        Err(Stop::Stuck)
    }

    /// The guard `(proved g)`, where `g` is true only if `holds`.
    pub fn proved(&mut self, mut holds: Term) -> Guard {
        if !self.mode.knows_sizes && holds != Term::TRUE {
            // The optimizer may fail to prove what is true, but then it fails each time.
            let succeeds = self.terms.flag(format!("proves {}", holds.id()));
            holds = self.terms.and(&[succeeds, holds]);
        }
        self.guard(holds)
    }
}
