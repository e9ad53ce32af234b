//! Places in source files, and errors that point at them.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use super::syntax::Reader;
use crate::error::{Diagnostic, Error, ErrorKind, Result, join};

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
    pub(super) offset: usize,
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

    /// The line and the column, both from 1.
    fn position(&self) -> (usize, usize) {
        (self.line(), 1 + self.line_before().chars().count())
    }

    /// The text of the line, up to this place.
    fn line_before(&self) -> &str {
        let before = &self.source.text[..self.offset];
        before.rsplit('\n').next().unwrap_or_default()
    }

    /// The line, with a caret under this place.
    fn excerpt(&self) -> String {
        let column = self.line_before().chars().count();
        let rest = self.source.text[self.offset..].lines().next();
        let before = self
            .line_before()
            .chars()
            .skip(column.saturating_sub(EXCERPT));
        let after = rest.unwrap_or_default().chars().take(EXCERPT);
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let line: String = before.chain(after).map(printable).collect();
        let indent = " ".repeat(column.min(EXCERPT));
        format!("  | {}\n  | {indent}^", line.trim_end())
    }

    /// The comment on the lines just above, as one line.
    pub fn comment(&self) -> String {
        let above = self.source.text[..self.offset].lines().rev();
        let mut lines: Vec<_> = above
            .map_while(|line| line.trim().strip_prefix(';'))
            .collect();
        lines.reverse();
        join(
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
        let Some((first, _)) = self.found.first() else {
            return Ok(());
        };
        let mut paragraphs = Vec::new();
        let mut diagnostics = Vec::new();
        for (at, message) in &self.found {
            let (line, column) = at.position();
            paragraphs.push(format!("{at}:{column}: {message}\n{}", at.excerpt()));
            let end = Reader::end_of_form(&at.source, at.offset);
            diagnostics.push(Diagnostic {
                message: message.clone(),
                file: at.source.name.clone(),
                start: (line, column),
                end: Span::new(&at.source, end).position(),
            });
        }
        if self.is_full() {
            paragraphs.push(format!("stopped after {MAX_ERRORS} errors"));
        }
        let error = Error::new(kind, paragraphs.join("\n"));
        Err(error
            .with_file(Path::new(&first.source.name))
            .with_diagnostics(diagnostics))
    }
}
