//! Dims and conditions as users type them: a subset of Python's expressions.

use std::str::FromStr;

use super::{Condition, Dim, Operator, Relation};
use crate::error::{Error, Result, bail, ensure, error};

/// How deep parentheses, calls and signs may nest.
const MAX_NESTING: usize = 64;

/// Words that mean something else in Python or in the text form of a graph.
const RESERVED: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield min max broadcast true false none inf nan overflow \
    f16 f32 f64 c64 c128 i8 u8 i16 u16 i32 u32 i64 u64 bool";

/// A valid name for an input's symbol that is as near to `name` as can be.
pub fn identifier(name: &str) -> String {
    let words = name
        .split(|c: char| !is_word(c))
        .filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    if !name.starts_with(char::is_alphabetic) {
        format!("d{name}")
    } else if RESERVED.split(' ').any(|word| word == name) {
        format!("{name}_")
    } else {
        name
    }
}

impl Dim {
    /// The size that a model's file calls `name`, which need not be an identifier: `batch size`
    /// gives the symbol `batch_size`.
    pub fn named(name: &str) -> Self {
        Self::symbol(&identifier(name))
    }
}

fn is_word(c: char) -> bool {
    c.is_alphabetic() || c.is_ascii_digit() || c == '_'
}

/// Parses comparisons joined by `and` and `or`, such as `1 <= n <= 512 and h % 32 == 0`.
pub fn parse_conditions(text: &str) -> Result<Vec<Condition>> {
    Parser::whole(text, |parser| {
        let mut relations = parser.comparisons()?;
        if parser.peek() == "or" {
            while parser.take("or") {
                let count = relations.len();
                relations.extend(parser.comparisons()?);
                let plain = count + 1 == relations.len() && parser.peek() != "and";
                ensure!(
                    plain && !parser.chained,
                    Rules,
                    "`or` joins single comparisons only"
                );
            }
            return Ok(vec![Condition(relations)]);
        }
        while parser.take("and") {
            relations.extend(parser.comparisons()?);
        }
        Ok(relations.into_iter().map(Condition::from).collect())
    })
}

impl FromStr for Dim {
    type Err = Error;

    /// Parses integers and names joined by `+ - * // %`, `min`, `max` and `broadcast`.
    fn from_str(text: &str) -> Result<Self> {
        Parser::whole(text, Parser::sum)
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    chained: bool,
}

impl<'a> Parser<'a> {
    fn whole<T>(text: &'a str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self {
            rest: text.trim_start(),
            depth: 0,
            chained: false,
        };
        let parsed = parse(&mut parser).and_then(|parsed| match parser.peek() {
            "" => Ok(parsed),
            _ => Err(parser.expected("the end")),
        });
        let column = text[..text.len() - parser.rest.len()].chars().count() + 1;
        parsed.map_err(|error| error.at(format_args!("`{text}`, column {column}")))
    }

    fn peek(&self) -> &'a str {
        let word = self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len());
        let pair = ["//", "==", "!=", "<=", ">="]
            .iter()
            .any(|pair| self.rest.starts_with(pair));
        let single = self.rest.chars().next().map_or(0, char::len_utf8);
        &self.rest[..word.max(single).max(2 * usize::from(pair))]
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.rest = self.rest[token.len()..].trim_start();
        }
        found
    }

    fn expected(&self, what: &str) -> Error {
        match self.peek() {
            "" => error!(Rules, "expected {what}"),
            "/" => error!(Rules, "sizes are integers; divide with `//`"),
            found => error!(Rules, "expected {what}, found `{found}`"),
        }
    }

    fn comparisons(&mut self) -> Result<Vec<Relation>> {
        let mut left = self.sum()?;
        let mut relations = Vec::new();
        while let Some(sign) = ["==", "=", "!=", "<=", ">=", "<", ">"]
            .into_iter()
            .find(|s| self.take(s))
        {
            let right = self.sum()?;
            relations.extend(Relation::written(&left, sign, &right));
            left = right;
        }
        self.chained |= relations.len() > 1;
        if relations.is_empty() {
            Err(self.expected("a comparison such as `==` or `<=`"))
        } else {
            Ok(relations)
        }
    }

    fn sum(&mut self) -> Result<Dim> {
        let mut sum = self.product()?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.take(sign)) {
            sum = if sign == "+" {
                sum + self.product()?
            } else {
                sum - self.product()?
            };
        }
        ensure!(!sum.overflowed(), Limit, "the expression is too large");
        Ok(sum)
    }

    fn product(&mut self) -> Result<Dim> {
        let mut product = self.factor()?;
        let operators = [Operator::Mul, Operator::Div, Operator::Mod];
        while let Some(operator) = operators.into_iter().find(|o| self.take(o.name())) {
            let right = self.factor()?;
            ensure!(
                operator == Operator::Mul || !right.is(0),
                Rules,
                "division by zero"
            );
            product = operator.apply(&[product, right]);
        }
        Ok(product)
    }

    fn factor(&mut self) -> Result<Dim> {
        self.depth += 1;
        ensure!(
            self.depth <= MAX_NESTING,
            Limit,
            "nested more than {MAX_NESTING} deep"
        );
        let token = self.peek();
        if !token.starts_with(|c| is_word(c) || c == '-' || c == '(') {
            return Err(self.expected("a number or a name"));
        }
        self.take(token);
        let factor = match (token, Operator::named(token)) {
            // The magnitude of the least integer fits no `i64`.
            ("-", _) if self.take("9223372036854775808") => i64::MIN.into(),
            ("-", _) => -self.factor()?,
            ("(", _) => self.operands(false)?.remove(0),
            (_, Some(function)) if self.take("(") => function.apply(&self.operands(true)?),
            _ if !token.starts_with(|c: char| c.is_ascii_digit()) => Dim::symbol(token),
            _ => match token.parse::<i64>() {
                Ok(value) => value.into(),
                Err(_) => bail!(Rules, "`{token}` is not a 64-bit integer"),
            },
        };
        self.depth -= 1;
        Ok(factor)
    }

    /// What follows a `(`, up to and including its `)`.
    fn operands(&mut self, several: bool) -> Result<Vec<Dim>> {
        let mut operands = vec![self.sum()?];
        while several && self.take(",") {
            operands.push(self.sum()?);
        }
        if self.take(")") {
            Ok(operands)
        } else {
            Err(self.expected("`)`"))
        }
    }
}
