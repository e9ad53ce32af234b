//! S-expressions with positions, for rule files and the text form of graphs.
//!
//! `symbolic_expressions` builds the trees. It knows neither comments nor positions, reads one form
//! only, trips over tabs and escapes, and recurses without limit, so a scan ahead of it splits the
//! forms, notes where each token starts, caps the depth and hands it a plain copy.

use std::fmt::{self, Display};
use std::sync::Arc;

use symbolic_expressions::Sexp;

use super::diagnostic::{Diagnostics, Source, Span};
use crate::error::join;

/// How deep parentheses may nest.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub struct Syntax {
    pub shape: Shape,
    pub at: Span,
}

#[derive(Clone)]
pub enum Shape {
    Word(Arc<str>),
    /// A quoted text, with JSON's escapes.
    Text(Arc<str>),
    List(Arc<[Syntax]>),
}

impl Syntax {
    pub fn word(&self) -> Option<&str> {
        if let Shape::Word(word) = &self.shape {
            Some(word)
        } else {
            None
        }
    }

    pub fn list(&self) -> Option<&[Syntax]> {
        if let Shape::List(items) = &self.shape {
            Some(items)
        } else {
            None
        }
    }

    /// The head and the arguments of `(head argument...)`.
    pub fn call(&self) -> Option<(&str, &[Syntax])> {
        let (head, arguments) = self.list()?.split_first()?;
        Some((head.word()?, arguments))
    }
}

impl Display for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Shape::Word(word) => f.write_str(word),
            Shape::Text(text) => f.write_str(&quote(text)),
            Shape::List(items) => write!(f, "({})", join(items.iter(), " ")),
        }
    }
}

/// `text` as a quoted text that reads back as itself.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The forms of a source, one at a time. A broken form is reported, and reading goes on after it.
pub struct Reader {
    source: Arc<Source>,
    offset: usize,
    skims: bool,
}

/// One form as the scan saw it: a copy with only spaces and empty texts, and each token's extent.
#[derive(Default)]
struct Scanned {
    plain: String,
    tokens: Vec<(usize, usize)>,
}

impl Reader {
    pub fn new(source: Arc<Source>) -> Self {
        Self::at(source, 0)
    }

    fn at(source: Arc<Source>, offset: usize) -> Self {
        Self {
            source,
            offset,
            skims: false,
        }
    }

    /// A reader for sources that are known to be sound. It leaves out the examples, and empties the
    /// lists within the forms that are compiled on first use. Those are most of the built-in text, and a run needs few of them.
    pub fn skimming(source: Arc<Source>) -> Self {
        Self {
            skims: true,
            ..Self::new(source)
        }
    }

    /// The whole of a form that was skimmed.
    pub fn reread(at: &Span, errors: &mut Diagnostics) -> Syntax {
        let form = Self::at(at.source.clone(), at.offset).next(errors);
        form.expect("the form was read before")
    }

    /// Where the word or the form that starts at `offset` ends. A broken one ends where it starts.
    pub fn end_of_form(source: &Arc<Source>, offset: usize) -> usize {
        let mut reader = Self::at(source.clone(), offset);
        match reader.scan() {
            Ok(_) => reader.offset,
            Err(_) => offset,
        }
    }

    pub fn next(&mut self, errors: &mut Diagnostics) -> Option<Syntax> {
        while !errors.is_full() {
            match self.scan() {
                Ok(scanned) if scanned.tokens.is_empty() => break,
                Ok(Scanned { plain, tokens }) => {
                    let tree = symbolic_expressions::parser::parse_str(&plain);
                    let tree = tree.expect("the scan passes balanced forms only");
                    return Some(self.locate(&tree, &mut tokens.into_iter(), errors));
                }
                Err((offset, message)) => {
                    errors.report(&Span::new(&self.source, offset), message);
                    // The next form most likely starts a line.
                    let rest = &self.source.text[offset..];
                    self.offset = offset + rest.find("\n(").unwrap_or(rest.len());
                }
            }
        }
        None
    }

    fn scan(&mut self) -> Result<Scanned, (usize, String)> {
        let text = &self.source.text;
        let mut form = Scanned::default();
        let mut depth = 0;
        let mut is_seldom_needed = false;
        while let Some(first) = text[self.offset..].chars().next() {
            let start = self.offset;
            let rest = &text[start..];
            let (length, plain) = match first {
                ';' => (rest.find('\n').unwrap_or(rest.len()), ""),
                _ if first.is_whitespace() => (first.len_utf8(), ""),
                '"' => match quoted_length(rest) {
                    Some(length) => (length, "\"\""),
                    None => return Err((start, "this text has no closing `\"`".into())),
                },
                '(' if depth == MAX_DEPTH => {
                    return Err((start, format!("nested more than {MAX_DEPTH} deep")));
                }
                ')' if depth == 0 => return Err((start, "this `)` closes nothing".into())),
                '(' if self.skims && depth == 1 && is_example(rest) => (list_length(rest), ""),
                '(' if self.skims
                    && depth == 1
                    && is_seldom_needed
                    && !is_mark(rest)
                    && form.tokens.len() > 2 =>
                {
                    form.plain.push_str("( ) ");
                    form.tokens.push((start, start));
                    (list_length(rest), "")
                }
                '(' | ')' => (1, &rest[..1]),
                _ => {
                    let end = rest.find(|c: char| c.is_whitespace() || "();\"".contains(c));
                    let length = end.unwrap_or(rest.len());
                    (length, &rest[..length])
                }
            };
            if self.skims && depth == 0 && first == '(' {
                is_seldom_needed = seldom_needed(&rest[..list_length(rest)]);
            }
            self.offset += length;
            if plain.is_empty() {
                continue;
            }
            depth = depth + usize::from(first == '(') - usize::from(first == ')');
            form.plain.extend([plain, " "]);
            if first != ')' {
                form.tokens.push((start, self.offset));
            }
            if depth == 0 {
                return Ok(form);
            }
        }
        match form.tokens.first() {
            Some(&(start, _)) => Err((start, "this `(` is never closed".into())),
            None => Ok(form),
        }
    }

    fn locate(
        &self,
        tree: &Sexp,
        tokens: &mut impl Iterator<Item = (usize, usize)>,
        errors: &mut Diagnostics,
    ) -> Syntax {
        let (start, end) = tokens
            .next()
            .expect("each node of the tree starts with a token");
        let at = Span::new(&self.source, start);
        let raw = &self.source.text[start..end];
        let shape = match tree {
            Sexp::List(items) => Shape::List(
                items
                    .iter()
                    .map(|item| self.locate(item, tokens, errors))
                    .collect(),
            ),
            Sexp::String(word) if !raw.starts_with('"') => Shape::Word(word.as_str().into()),
            _ => match serde_json::from_str::<String>(raw) {
                Ok(text) => Shape::Text(text.into()),
                Err(_) => {
                    let message = "this text has a bad escape or a control character";
                    errors.report(&at, message.into());
                    Shape::Text("".into())
                }
            },
        };
        Syntax { shape, at }
    }
}

fn is_example(clause: &str) -> bool {
    clause.starts_with("(example ") || clause.starts_with("(no-match ")
}

/// The marks of the rules that only some targets use.
const MARKS: [&str; 2] = ["(exports)", "(optional)"];

fn is_mark(clause: &str) -> bool {
    MARKS.iter().any(|mark| clause.starts_with(mark))
}

/// Whether a form is that of a foreign op, or a rule with one of the [`MARKS`].
fn seldom_needed(form: &str) -> bool {
    match form.strip_prefix("(op (") {
        Some(head) => head
            .split([' ', ')'])
            .next()
            .is_some_and(|name| name.contains('.')),
        None => form.starts_with("(rule ") && MARKS.iter().any(|mark| form.contains(mark)),
    }
}

/// The length of the sound list at the start of `text`.
fn list_length(text: &str) -> usize {
    let mut depth = 0;
    let mut at = 0;
    loop {
        match text.as_bytes()[at] {
            b'(' => depth += 1,
            b')' if depth == 1 => return at + 1,
            b')' => depth -= 1,
            b';' => at += text[at..].find('\n').expect("the list goes on"),
            b'"' => at += quoted_length(&text[at..]).expect("the text is closed") - 1,
            _ => {}
        }
        at += 1;
    }
}

/// The length of the quoted text at the start of `text`, which ends on the same line.
fn quoted_length(text: &str) -> Option<usize> {
    let mut escaped = true;
    for (offset, c) in text.char_indices().take_while(|&(_, c)| c != '\n') {
        if c == '"' && !escaped {
            return Some(offset + 1);
        }
        escaped = c == '\\' && !escaped;
    }
    None
}
