//! Grows a well-typed program from `tests/data/templates.txt`, whose header defines its notation.

use std::collections::HashMap;
use std::sync::LazyLock;

use eggshape::{Builder, DType, Dim, NodeId, Tensor};

use super::program::{Arg, Call, Program, SYMBOLS, Step, data, rounding, size_at};
use crate::support::Random;

const MAX_RANK: usize = 6;

/// The most elements of a tensor when each symbol is 4.
const MAX_COUNT: i64 = 1500;

const DTYPES: [DType; 14] = {
    use DType::*;
    [
        F32, F64, F16, C64, C128, I64, I32, U8, I8, Bool, I16, U16, U32, U64,
    ]
};

enum Term {
    Word(&'static str),
    List(Vec<Term>),
}

pub struct Template {
    pub line: &'static str,
    weight: usize,
    /// The classes of dtype, and the ranks, that `x` may have.
    takes: &'static str,
    body: Vec<Term>,
}

pub static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(|| {
    let lines = std::fs::read_to_string(crate::support::data("templates.txt"))
        .unwrap()
        .leak()
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with(';'));
    let read = |line: &'static str| {
        let [weight, takes, mut body] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        Template {
            line,
            weight: weight.parse().unwrap(),
            takes,
            body: terms(&mut body),
        }
    };
    lines.map(read).collect()
});

/// The terms up to the next unmatched `)`.
fn terms(text: &mut &'static str) -> Vec<Term> {
    let mut found = Vec::new();
    loop {
        *text = text.trim_start();
        let end = match text.chars().next() {
            None => return found,
            Some('(' | ')') => 1,
            Some('{') => text.find('}').unwrap() + 1,
            _ => text.find([' ', ')']).unwrap_or(text.len()),
        };
        let token;
        (token, *text) = text.split_at(end);
        match token {
            ")" => return found,
            "(" => found.push(Term::List(terms(text))),
            word => found.push(Term::Word(word)),
        }
    }
}

impl Template {
    fn fits(&self, step: &Step) -> bool {
        let class = if step.dtype == DType::Bool {
            'b'
        } else {
            step.dtype.name().chars().next().unwrap()
        };
        let any_rank = !self.takes.contains(char::is_numeric);
        (self.takes.starts_with('*') || self.takes.contains(if class == 'u' { 'i' } else { class }))
            && (any_rank || self.takes.contains(&step.shape.len().to_string()))
    }
}

struct Generator {
    random: Random,
    builder: Builder,
    ids: Vec<Option<NodeId>>,
    steps: Vec<Step>,
    /// The names of the template that is being filled in.
    bound: HashMap<&'static str, Arg>,
}

/// The program of a seed, and the lines of the templates that it was grown from.
pub fn generate(seed: u64) -> (Program, Vec<&'static str>) {
    let (builder, ids, steps, bound) = Default::default();
    let mut this = Generator {
        random: Random(seed),
        builder,
        ids,
        steps,
        bound,
    };
    this.push(Call::Input, DType::Bool, SYMBOLS.map(Dim::from).into());
    let total: usize = TEMPLATES.iter().map(|template| template.weight).sum();
    let (wanted, mut used, mut results) = (2 + this.random.below(5), Vec::new(), Vec::new());
    let mut template = &TEMPLATES[0];
    for _ in 0..200 {
        // Many rules match an op that meets itself.
        if used.is_empty() || !this.random.one_in(12) {
            let mut lot = this.random.below(total);
            let drawn = TEMPLATES.iter().find(|each| {
                lot.checked_sub(each.weight)
                    .map(|rest| lot = rest)
                    .is_none()
            });
            template = drawn.unwrap();
        }
        let x = match results.last() {
            None => this.start(template),
            Some(_) if this.random.one_in(5) => 1 + this.random.below(this.steps.len() - 1),
            Some(&last) => last,
        };
        if let Some(result) = this.fill_in(template, x) {
            results.push(result);
            used.push(template.line);
        }
        if used.len() == wanted {
            break;
        }
    }
    let mut program = Program {
        steps: this.steps,
        outputs: Vec::new(),
    };
    for result in results.into_iter().rev() {
        if !program.live()[result] || (this.random.one_in(8) && !program.outputs.contains(&result))
        {
            program.outputs.push(result);
        }
    }
    (program, used)
}

impl Generator {
    /// An input that `template` takes.
    fn start(&mut self, template: &Template) -> usize {
        loop {
            let dtype = if self.random.one_in(3) {
                self.random.pick(&DTYPES)
            } else {
                DType::F32
            };
            let shape = (0..self.random.pick(&[0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]))
                .map(|_| self.size())
                .collect();
            let step = Step {
                call: Call::Input,
                dtype,
                shape,
            };
            if let Some(input) = template
                .fits(&step)
                .then(|| self.push(step.call, dtype, step.shape))
                .flatten()
            {
                return input;
            }
        }
    }

    fn size(&mut self) -> Dim {
        match self.random.below(40) {
            0..16 => self.random.pick(&SYMBOLS).into(),
            16..36 => self.random.pick(&[1, 1, 2, 2, 3, 3, 4, 6]).into(),
            _ => self.random.pick(&[0, 7, 8, 9, 16, 17, 33]).into(),
        }
    }

    fn push(&mut self, call: Call, dtype: DType, shape: Vec<Dim>) -> Option<usize> {
        let mut step = Step { call, dtype, shape };
        is_small(&step.shape).then_some(())?;
        let id = step.add(&mut self.builder, &self.ids, &Dim::clone).ok()?;
        let ty = self.builder.type_of(id)?;
        if let Call::Op(..) = step.call {
            (step.dtype, step.shape) = (ty.dtype, ty.shape.clone());
        }
        is_small(&step.shape).then_some(())?;
        self.ids.push(Some(id));
        self.steps.push(step);
        Some(self.steps.len() - 1)
    }

    fn fill_in(&mut self, template: &Template, x: usize) -> Option<usize> {
        template.fits(&self.steps[x]).then_some(())?;
        self.bound = HashMap::from([("x", Arg::Step(x))]);
        let Arg::Step(result) = self.all(&template.body)?.pop()? else {
            return None;
        };
        matches!(self.steps[result].call, Call::Op(..)).then_some(result)
    }

    fn all(&mut self, terms: &[Term]) -> Option<Vec<Arg>> {
        terms.iter().map(|term| self.value(term)).collect()
    }

    fn value(&mut self, term: &Term) -> Option<Arg> {
        let items = match term {
            Term::Word(word) => return self.word(word),
            Term::List(items) => items,
        };
        match &items[..] {
            [Term::Word("?"), choices @ ..] => {
                let choice = self.random.below(choices.len());
                self.value(&choices[choice])
            }
            [Term::Word("="), Term::Word(name), value] => {
                let value = self.value(value)?;
                self.bound.insert(name, value.clone());
                Some(value)
            }
            [Term::Word("~"), op, a, b] => {
                let (Arg::Text(op), operands) =
                    (self.value(op)?, vec![self.value(a)?, self.value(b)?])
                else {
                    return None;
                };
                let operands = self.random.shuffled(operands);
                self.call(op, operands)
            }
            [head, rest @ ..] => {
                let (Arg::Text(head), args) = (self.value(head)?, self.all(rest)?) else {
                    return None;
                };
                self.call(head, args)
            }
            [] => None,
        }
    }

    fn call(&mut self, head: String, args: Vec<Arg>) -> Option<Arg> {
        let dims = dims_in(&args);
        let number = |at: usize| usize::try_from(dims.get(at)?.as_int()?).ok();
        Some(Arg::Dims(match (&*head, &args[..]) {
            ("list", [Arg::Step(_), ..]) => return Some(Arg::Steps(steps_in(&args))),
            ("list", [Arg::Text(_), ..]) => {
                let texts = args.into_iter().filter_map(|arg| {
                    if let Arg::Text(text) = arg {
                        Some(text)
                    } else {
                        None
                    }
                });
                return Some(Arg::Activations(texts.collect()));
            }
            ("list", _) => dims,
            ("shape", [Arg::Step(step)]) => self.steps[*step].shape.clone(),
            ("set", [Arg::Dims(list), Arg::Dim(at), Arg::Dim(size)]) => {
                let mut list = list.clone();
                *list.get_mut(at.as_int()?.rem_euclid(dims.len().max(3) as i64 - 2) as usize)? =
                    size.clone();
                list
            }
            ("but", _) => dims.get(1..dims.len().checked_sub(number(0)?)?)?.to_vec(),
            ("each", _) => (0..number(0)?)
                .map(|_| self.random.pick(&dims[1..]))
                .collect(),
            ("narrow", _) => {
                let skipped = if self.random.one_in(2) {
                    self.random.below(dims.len() + 1)
                } else {
                    0
                };
                dims[skipped..]
                    .iter()
                    .map(|dim| {
                        if self.random.one_in(3) {
                            1.into()
                        } else {
                            dim.clone()
                        }
                    })
                    .collect()
            }
            ("widen", _) => {
                let lent = self.random.one_in(2).then(|| Dim::from(1));
                lent.into_iter()
                    .chain(dims)
                    .map(|dim| if dim == 1.into() { self.size() } else { dim })
                    .collect()
            }
            ("regroup", _) => self.regroup(dims),
            ("new" | "in" | "w", _) => {
                let dtype = if let Some(Arg::DType(dtype)) = args.first() {
                    *dtype
                } else {
                    self.x().dtype
                };
                return self.operand(&head, dtype, dims).map(Arg::Step);
            }
            _ => {
                return self
                    .push(Call::Op(head, args), DType::Bool, Vec::new())
                    .map(Arg::Step);
            }
        }))
    }

    /// The same count under another shape.
    fn regroup(&mut self, mut dims: Vec<Dim>) -> Vec<Dim> {
        for _ in 0..1 + self.random.below(2) {
            let at = self.random.below(dims.len() + 1);
            match (self.random.below(6), dims.get(at).and_then(Dim::as_int)) {
                (0 | 1, _) if at + 1 < dims.len() => {
                    let first = dims.remove(at);
                    dims[at] = &first * &dims[at];
                }
                (2, _) => dims.retain(|dim| *dim != 1.into()),
                (3, Some(size)) if size % 2 == 0 => {
                    drop(dims.splice(at..=at, [2.into(), (size / 2).into()]))
                }
                (4, _) => dims = self.random.shuffled(dims),
                _ => dims.insert(at, 1.into()),
            }
        }
        dims
    }

    fn operand(&mut self, kind: &str, dtype: DType, shape: Vec<Dim>) -> Option<usize> {
        is_small(&shape).then_some(())?;
        let alike = |at: &usize| self.steps[*at].dtype == dtype && self.steps[*at].shape == shape;
        let known: Vec<_> = (0..self.steps.len()).filter(alike).collect();
        if kind == "new" && !known.is_empty() && self.random.one_in(2) {
            return Some(self.random.pick(&known));
        }
        shape
            .iter()
            .all(|dim| size_at(dim, [4; 3]).is_some())
            .then_some(())?;
        let fixed: Option<Vec<usize>> = shape
            .iter()
            .map(|dim| dim.as_int()?.try_into().ok())
            .collect();
        let call = match fixed.filter(|_| kind == "w" || (kind == "new" && self.random.one_in(2))) {
            Some(fixed) if self.random.one_in(6) => {
                let same = vec![self.random.pick(&[0i64, 1, 1, 2, -1]); fixed.iter().product()];
                Call::Constant(Tensor::new(&fixed, same).ok()?.cast(dtype).ok()?)
            }
            Some(fixed) => Call::Constant(data(dtype, &fixed, &mut self.random)),
            None => Call::Input,
        };
        self.push(call, dtype, shape)
    }

    fn x(&self) -> &Step {
        let Arg::Step(x) = self.bound["x"] else {
            panic!("`x` is a tensor")
        };
        &self.steps[x]
    }

    fn word(&mut self, word: &'static str) -> Option<Arg> {
        if let Some(value) = self.bound.get(word) {
            return Some(value.clone());
        }
        let Step { dtype, shape, .. } = self.x().clone();
        let order = self
            .random
            .shuffled((0..shape.len()).map(Dim::from).collect());
        let value = match word {
            "a" => Arg::Dim(order.first()?.clone()),
            "axes" => Arg::Dims(
                order
                    .get(..1 + self.random.below(shape.len().clamp(1, 2)))?
                    .to_vec(),
            ),
            "order" => Arg::Dims(order),
            "r" => Arg::Dim(shape.len().into()),
            "s" => Arg::Dims(shape),
            "t" => Arg::DType(dtype),
            "y" => {
                let shape = self.call("narrow".into(), vec![Arg::Dims(shape)])?;
                self.call("new".into(), vec![shape])?
            }
            "size" => return Some(Arg::Dim(self.size())),
            "dtype" => return Some(Arg::DType(self.random.pick(&DTYPES))),
            "c" if rounding(dtype).is_some() => {
                return Some(Arg::Float(
                    self.random.pick(&[0., 1., -1., 2., 0.5, 3., -0.3]),
                ));
            }
            "c" => return Some(Arg::Dim(self.random.pick(&[0, 1, 1, 2, 3]).into())),
            "truth" => return Some(Arg::Truth(self.random.one_in(2))),
            "true" | "false" => Arg::Truth(word == "true"),
            _ if word.starts_with('{') => {
                return self.formula(&word[1..word.len() - 1]).map(Arg::Dim);
            }
            _ => {
                let dtype = DTYPES
                    .into_iter()
                    .find(|dtype| dtype.name() == word)
                    .map(Arg::DType);
                let integer = word
                    .parse::<i64>()
                    .ok()
                    .map(|number| Arg::Dim(number.into()));
                let float = word.parse().ok().map(Arg::Float);
                return Some(
                    dtype
                        .or(integer)
                        .or(float)
                        .unwrap_or_else(|| Arg::Text(word.into())),
                );
            }
        };
        self.bound.insert(word, value.clone());
        Some(value)
    }

    /// A size in Python's notation, with spaces around each name.
    fn formula(&mut self, text: &'static str) -> Option<Dim> {
        let mut filled = String::new();
        for token in text.split(' ') {
            let value = match token.split_once('.') {
                Some((tensor, axis)) => {
                    let (Arg::Step(step), Arg::Dim(axis)) = (self.word(tensor)?, self.word(axis)?)
                    else {
                        return None;
                    };
                    let (shape, axis) = (&self.steps[step].shape, axis.as_int()?);
                    Arg::Dim(
                        shape
                            .get((axis + if axis < 0 { shape.len() as i64 } else { 0 }) as usize)?
                            .clone(),
                    )
                }
                None => self.word(token)?,
            };
            filled += &if let Arg::Dim(dim) = value {
                format!("({dim})")
            } else {
                token.into()
            };
        }
        filled.parse().ok()
    }
}

fn is_small(shape: &[Dim]) -> bool {
    let sizes = shape
        .iter()
        .map(|dim| dim.evaluate(&|_| Some(4)).unwrap_or(1).max(1));
    shape.len() <= MAX_RANK && sizes.fold(1, i64::saturating_mul) <= MAX_COUNT
}

fn dims_in(args: &[Arg]) -> Vec<Dim> {
    let dims = args.iter().flat_map(|arg| match arg {
        Arg::Dim(dim) => std::slice::from_ref(dim),
        Arg::Dims(dims) => dims,
        _ => &[],
    });
    dims.cloned().collect()
}

fn steps_in(args: &[Arg]) -> Vec<usize> {
    args.iter()
        .filter_map(|arg| {
            if let Arg::Step(step) = arg {
                Some(*step)
            } else {
                None
            }
        })
        .collect()
}
