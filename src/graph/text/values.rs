//! Reads the arguments in a graph's text. The sort of a parameter says how its words are read, so
//! that a tensor and a size may share a name.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;

use super::arrays::{from_hex, push_element};
use super::read::{Fault, Parser, Read, at};
use crate::dim::{Dim, Operator};
use crate::error::{did_you_mean, error, join};
use crate::graph::Input;
use crate::lang::{self, Rules, Shape, Syntax, literal};
use crate::op::{Kind, NodeId, Sort, Value};
use crate::tensor::{DType, Tensor};

/// The name of a tensor or of a call.
#[derive(PartialEq, Eq, Hash)]
pub struct Name {
    pub text: Arc<str>,
    /// A word that starts with `%` serves the text alone; the graph does not keep it.
    pub local: bool,
}

/// Says which symbols may appear although no input or earlier op has them.
type New<'a> = &'a dyn Fn(&str) -> bool;

pub fn expected(found: &Syntax, wanted: &str) -> Fault {
    let shown = found
        .call()
        .map_or_else(|| found.to_string(), |(head, _)| format!("({head} ...)"));
    at(found)(error!(Model, "expected {wanted}, not `{shown:.60}`"))
}

pub fn name(syntax: &Syntax) -> Read<Name> {
    match &syntax.shape {
        Shape::Word(word) if literal(word).is_none() => Ok(Name {
            text: word.clone(),
            local: word.starts_with('%'),
        }),
        Shape::Text(text) => Ok(Name {
            text: text.clone(),
            local: false,
        }),
        _ => Err(expected(syntax, "a name")),
    }
}

pub fn text(syntax: &Syntax) -> Read<Arc<str>> {
    if let Shape::Text(text) = &syntax.shape {
        Ok(text.clone())
    } else {
        Err(expected(syntax, "a text in quotes"))
    }
}

pub fn integer<T: FromStr>(syntax: &Syntax) -> Read<T> {
    syntax
        .word()
        .and_then(|word| word.parse().ok())
        .ok_or_else(|| expected(syntax, "a whole number"))
}

fn list(syntax: &Syntax) -> Read<&[Syntax]> {
    syntax
        .call()
        .filter(|call| call.0 == "list")
        .map(|call| call.1)
        .ok_or_else(|| expected(syntax, "`(list ...)`"))
}

fn dtype(syntax: &Syntax) -> Read<DType> {
    syntax
        .word()
        .and_then(DType::named)
        .ok_or_else(|| expected(syntax, "a dtype such as `f32`"))
}

pub fn is_foreign(syntax: &Syntax) -> bool {
    let head = syntax
        .list()
        .and_then(<[_]>::first)
        .and_then(|head| name(head).ok());
    head.is_some_and(|head| head.text.contains('.'))
}

impl Parser<'_> {
    pub fn named(&self, syntax: &Syntax) -> Read<NodeId> {
        let wanted = name(syntax)?;
        self.tensors.get(&wanted).copied().ok_or_else(|| {
            let hint = did_you_mean(&wanted.text, self.tensors.keys().map(|name| &name.text));
            at(syntax)(error!(
                Model,
                "no tensor above is called `{}`{hint}", wanted.text
            ))
        })
    }

    /// A name, a constant or a call.
    pub fn tensor(&mut self, syntax: &Syntax) -> Read<NodeId> {
        match syntax.call() {
            _ if is_foreign(syntax) => self.foreign(syntax),
            Some(("const", _)) => self
                .builder
                .constant(self.array(syntax)?)
                .map_err(at(syntax)),
            Some((head, items)) => self.op(syntax, head, items),
            None => self.named(syntax),
        }
    }

    fn op(&mut self, call: &Syntax, head: &str, items: &[Syntax]) -> Read<NodeId> {
        // A built-in op goes before a user's of the same name, unless the file says otherwise.
        let op = match Rules::builtin().op(head) {
            Ok(builtin) if !self.users_ops.contains(head) => builtin,
            _ => self.builder.graph().rules.op(head).map_err(at(call))?,
        };
        let params = op.params();
        if op.kind() == Some(Kind::Declared) {
            return Err(expected(call, "an op"));
        }
        if params.len() != items.len() {
            let wanted = params.len();
            let names = join(params.iter().map(|param| param.0), ", ");
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(at(call)(error!(
                Model,
                "`{head}` takes {wanted} argument{plural} ({names}), not {}",
                items.len()
            )));
        }
        let args = items
            .iter()
            .zip(&params)
            .map(|(item, param)| self.value(item, param.1))
            .collect::<Read<_>>()?;
        self.builder
            .blame(format!("node `{}` ({head})", self.subject));
        lang::apply(&mut self.builder, &op, args).map_err(at(call))
    }

    pub fn value(&mut self, syntax: &Syntax, sort: Sort) -> Read<Value> {
        if let Some(literal) = syntax.word().and_then(literal) {
            return Ok(literal);
        }
        Ok(match (&syntax.shape, syntax.call()) {
            (_, Some(("list", items))) => {
                let items = items
                    .iter()
                    .map(|item| self.value(item, sort.item().unwrap_or(Sort::Any)));
                Value::List(items.collect::<Read<_>>()?)
            }
            (_, Some((head, _))) if head == "-" || Operator::named(head).is_some() => {
                self.dim(syntax, &|_| false)?.into()
            }
            (Shape::Word(word), _) if sort == Sort::Tensor => match self.named(syntax) {
                Err(_) if self.replaced.contains_key(word) => self.dim(syntax, &|_| false)?.into(),
                tensor => tensor?.into(),
            },
            _ if sort == Sort::Tensor => self.tensor(syntax)?.into(),
            (Shape::Text(text), _) => Value::Text(text.clone()),
            (_, Some(("tensor", [tensor]))) => self.tensor(tensor)?.into(),
            (_, Some(("const", _))) => self.array(syntax)?.into(),
            (_, Some(("bytes" | "stored", _))) => Value::Blob(self.bytes(syntax)?.into()),
            (Shape::Word(_), _) => self.dim(syntax, &|_| false)?.into(),
            _ => return Err(expected(syntax, &sort.to_string())),
        })
    }

    /// `DTYPE SIZE...`, with `none` for an unknown dtype, and for the sizes of an unknown rank.
    pub fn declaration(
        &self,
        whole: &Syntax,
        items: &[Syntax],
        new: New,
    ) -> Read<(Option<DType>, Option<Vec<Dim>>)> {
        let (first, sizes) = items
            .split_first()
            .ok_or_else(|| at(whole)(error!(Model, "the dtype is missing")))?;
        let is_none = |item: &Syntax| item.word() == Some("none");
        let shape = match sizes {
            [only] if is_none(only) => None,
            _ => Some(
                sizes
                    .iter()
                    .map(|size| self.dim(size, new))
                    .collect::<Read<_>>()?,
            ),
        };
        let dtype = if is_none(first) {
            None
        } else {
            Some(dtype(first)?)
        };
        Ok((dtype, shape))
    }

    fn dim(&self, syntax: &Syntax, new: New) -> Read<Dim> {
        let Some((head, items)) = syntax.call() else {
            let word = syntax.word().ok_or_else(|| expected(syntax, "a size"))?;
            return match literal(word) {
                Some(value) => value
                    .as_dim()
                    .cloned()
                    .ok_or_else(|| expected(syntax, "a size")),
                None => self.checked(syntax, &word.parse().map_err(at(syntax))?, new),
            };
        };
        let operands = items
            .iter()
            .map(|item| self.dim(item, new))
            .collect::<Read<Vec<_>>>()?;
        let size = match (Operator::named(head), &operands[..]) {
            (None, [a, b]) if head == "-" => a - b,
            (Some(operator), [_, ..]) if operator.commutes() => operator.apply(&operands),
            (Some(operator), [_, divisor]) if !divisor.is(0) => operator.apply(&operands),
            _ => return Err(expected(syntax, "a size")),
        };
        if size.overflowed() {
            Err(at(syntax)(error!(Limit, "this size is too large")))
        } else {
            Ok(size)
        }
    }

    /// `dim` in the symbols of the graph, all of which must have a value at this point.
    pub fn checked(&self, place: &Syntax, dim: &Dim, new: New) -> Read<Dim> {
        if let Some((operator, operands)) = dim.parts() {
            let operands = operands
                .iter()
                .map(|operand| self.checked(place, operand, new));
            return Ok(operator.apply(&operands.collect::<Read<Vec<_>>>()?));
        }
        let Some(symbol) = dim.as_symbol() else {
            return Ok(dim.clone());
        };
        let graph = self.builder.graph();
        match self.replaced.get(symbol) {
            Some(size) => Ok(size.clone()),
            None if new(symbol)
                || graph.binders.contains_key(symbol)
                || graph.facts.declares(symbol) =>
            {
                Ok(dim.clone())
            }
            None => {
                let hint = did_you_mean(symbol, graph.inputs.iter().flat_map(Input::symbols));
                Err(at(place)(error!(
                    Model,
                    "no input has a size `{symbol}`{hint}"
                )))
            }
        }
    }

    /// `(const DTYPE (list SIZE...) DATA)`.
    pub fn array(&self, syntax: &Syntax) -> Read<Tensor> {
        let Some(("const", [element, shape, data])) = syntax.call() else {
            return Err(at(syntax)(error!(
                Model,
                "expected `(const DTYPE (list SIZE...) (list VALUE...))`"
            )));
        };
        let dtype = dtype(element)?;
        let sizes = list(shape)?.iter().map(integer);
        let shape = sizes.collect::<Read<Vec<usize>>>()?;
        let array = match (data.call(), &self.side_file) {
            (Some(("list", items)), _) => {
                let count = crate::tensor::element_count(&shape).map_err(at(syntax))?;
                if items.len() != count {
                    return Err(at(data)(error!(
                        Model,
                        "the shape has {count} elements, not {}",
                        items.len()
                    )));
                }
                Tensor::from_bytes(dtype, &shape, elements(dtype, items)?)
            }
            (_, Some(file)) => file.tensor(dtype, &shape, self.bytes(data)?),
            _ => Tensor::from_shared(dtype, &shape, self.bytes(data)?),
        };
        array.map_err(at(syntax))
    }

    /// `(bytes "HEX")` or `(stored OFFSET LENGTH)`.
    pub fn bytes(&self, syntax: &Syntax) -> Read<Bytes> {
        match syntax.call() {
            Some(("bytes", [digits])) => Ok(from_hex(&text(digits)?)
                .ok_or_else(|| expected(digits, "pairs of hexadecimal digits"))?
                .into()),
            Some(("stored", [offset, length])) => {
                let file = self.side_file.as_ref().map(|file| file.bytes());
                let file = file.ok_or_else(|| {
                    at(syntax)(error!(Model, "no `(data ...)` above names a side file"))
                })?;
                let start: usize = integer(offset)?;
                let end = start.saturating_add(integer(length)?);
                let size = file.len();
                if end > size {
                    return Err(at(syntax)(error!(
                        Model,
                        "the side file is too short: it has {size} bytes, not {end}"
                    )));
                }
                Ok(file.slice(start..end))
            }
            _ => Err(expected(syntax, "`(bytes ...)` or `(stored ...)`")),
        }
    }
}

fn elements(dtype: DType, items: &[Syntax]) -> Read<Vec<u8>> {
    let mut bytes = Vec::new();
    for item in items {
        let parts = match (dtype.is_complex(), item.call()) {
            (true, Some(("list", [re, im]))) => vec![re.word(), im.word()],
            (true, _) => vec![item.word(), Some("0")],
            (false, _) => vec![item.word()],
        };
        for word in parts {
            word.and_then(|word| push_element(dtype.real(), word, &mut bytes))
                .ok_or_else(|| expected(item, &format!("a value of {dtype}")))?;
        }
    }
    Ok(bytes)
}
