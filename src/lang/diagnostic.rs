//! Places in source files, and errors that point at them.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

/// One run reports at most this many errors.
const MAX_ERRORS: usize = 50;

/// How many characters of a long line are shown on each side of an error.
const EXCERPT: usize = 100;

pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Arc<Self> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        Arc::new(Self {
            name: name.into(),
            text,
        })
    }
}

#[derive(Clone)]
pub struct Span {
    pub source: Arc<Source>,
    offset: usize,
}

impl Span {
    pub fn new(source: &Arc<Source>, offset: usize) -> Self {
        Self {
            source: source.clone(),
            offset,
        }
    }

    pub fn line(&self) -> usize {
        1 + self.source.text[..self.offset].matches('\n').count()
    }

    /// The text of the line, before and from this place.
    fn halves(&self) -> (&str, &str) {
        let (before, after) = self.source.text.split_at(self.offset);
        (
            before.rsplit('\n').next().unwrap_or_default(),
            after.lines().next().unwrap_or_default(),
        )
    }

    /// The comment on the lines just above, as one line.
    pub fn comment(&self) -> String {
        let above = self.source.text[..self.offset].lines().rev();
        let mut lines: Vec<_> = above
            .map_while(|line| line.trim().strip_prefix(';'))
            .collect();
        lines.reverse();
        crate::error::join(
            lines.iter().map(|line| line.trim_start_matches(';').trim()),
            " ",
        )
    }
}

/// `file:line`.
impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// The errors found so far.
#[derive(Default)]
pub struct Diagnostics {
    found: Vec<(Span, String)>,
    subject: String,
}

impl Diagnostics {
    /// Names the form that the next errors are about.
    pub fn within(&mut self, form: String) {
        self.subject = form + ": ";
    }

    pub fn report(&mut self, at: &Span, message: String) {
        let message = self.subject.clone() + &message;
        let same = |(other, said): &(Span, String)| other.offset == at.offset && *said == message;
        if !self.is_full() && !self.found.iter().any(same) {
            self.found.push((at.clone(), message));
        }
    }

    pub fn len(&self) -> usize {
        self.found.len()
    }

    pub fn is_full(&self) -> bool {
        self.found.len() == MAX_ERRORS
    }

    /// One error that lists them all in order of place, each with its line of source.
    pub fn finish(mut self, kind: ErrorKind) -> Result<()> {
        self.found
            .sort_by(|(a, _), (b, _)| (&a.source.name, a.offset).cmp(&(&b.source.name, b.offset)));
        let shown = self.found.iter().map(|(at, message)| {
            let (before, after) = at.halves();
            let column = before.chars().count();
            let printable = |c: char| if c.is_control() { ' ' } else { c };
            let line = before
                .chars()
                .skip(column.saturating_sub(EXCERPT))
                .chain(after.chars().take(EXCERPT));
            let (line, indent): (String, _) = (
                line.map(printable).collect(),
                " ".repeat(column.min(EXCERPT)),
            );
            format!(
                "{at}:{}: {message}\n  | {}\n  | {indent}^",
                column + 1,
                line.trim_end()
            )
        });
        let more = self
            .is_full()
            .then(|| format!("stopped after {MAX_ERRORS} errors"));
        let message = crate::error::join(shown.chain(more), "\n");
        if self.found.is_empty() {
            Ok(())
        } else {
            Err(Error::new(kind, message))
        }
    }
}
