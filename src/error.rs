//! The one error type of the crate.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// The result of anything in eggshape that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A model is malformed, or an op is applied to operands that it cannot take.
    Model,
    /// A rule file or an assumption is malformed.
    Rules,
    /// Constraints on sizes contradict each other.
    Contradiction,
    /// The model is valid, but uses something that eggshape does not implement.
    Unsupported,
    /// The graph has no form within the limits of the target.
    Target,
    /// An input is missing, or has the wrong dtype, rank or size.
    Input,
    /// The data made a run fail, as an index out of range does.
    Run,
    /// A stated limit of size or nesting was passed.
    Limit,
    /// The caller stopped the work, through [`cancellable`](crate::cancellable).
    Cancelled,
}

/// A failure, with a message that says where and why.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// Boxed, as rules make and drop many errors that have no place.
    places: Option<Box<Places>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Places {
    node: Option<String>,
    file: Option<PathBuf>,
    diagnostics: Vec<Diagnostic>,
    left_over: Vec<LeftOver>,
}

/// One fault in the text of a rule file or a `.graph` file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// The file, or the name that was given to the text.
    pub file: String,
    /// The line and the column of the first character of the faulty word or form, both from 1.
    pub start: (usize, usize),
    /// The line and the column just past its last character.
    pub end: (usize, usize),
}

/// A node for which a target has no form.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOver {
    /// The model's name for the node, or for the one that it is a part of.
    pub node: Option<String>,
    /// Its op.
    pub op: String,
    /// The limit that it breaks.
    pub reason: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            places: None,
        }
    }

    pub(crate) fn io(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, format!("{}: {cause}", path.display())).with_file(path)
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The model's name for the node at fault, if there is one. Within a body, it is the innermost.
    pub fn node(&self) -> Option<&str> {
        self.places.as_ref()?.node.as_deref()
    }

    /// The file that was being read or written, if there was one.
    pub fn file(&self) -> Option<&Path> {
        self.places.as_ref()?.file.as_deref()
    }

    /// Each fault that was found in a text, with its span.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        self.places
            .as_ref()
            .map_or(&[], |places| &places.diagnostics)
    }

    /// Each node for which the target has no form. The message lists only the first.
    pub fn left_over(&self) -> &[LeftOver] {
        self.places.as_ref().map_or(&[], |places| &places.left_over)
    }

    /// Puts `place` in front of the message.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message).into();
        self
    }

    /// Blames the node of this name, unless one is blamed already. The message stays as it is.
    pub(crate) fn with_node(mut self, name: Option<&str>) -> Self {
        if self.node().is_none() {
            self.places().node = name.filter(|name| !name.is_empty()).map(String::from);
        }
        self
    }

    /// As [`Self::with_node`], for a file.
    pub(crate) fn with_file(mut self, path: &Path) -> Self {
        self.places().file.get_or_insert_with(|| path.into());
        self
    }

    pub(crate) fn with_diagnostics(mut self, diagnostics: Vec<Diagnostic>) -> Self {
        self.places().diagnostics = diagnostics;
        self
    }

    pub(crate) fn with_left_over(mut self, nodes: Vec<LeftOver>) -> Self {
        let first = nodes.first().and_then(|first| first.node.clone());
        self.places().left_over = nodes;
        self.with_node(first.as_deref())
    }

    fn places(&mut self) -> &mut Places {
        self.places.get_or_insert_default()
    }
}

/// Shows the message as it is, so that `unwrap` and `fn main() -> Result` stay readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} error: {}", self.kind, self.message)
    }
}

/// An [`Error`] of a kind, with a formatted message: `error!(Model, "axis {axis} is out of range")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::error!($($error)+).into()) };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds { $crate::error::bail!($($error)+) }
    }};
}

pub(crate) use {bail, ensure, error};

/// The items, separated by `separator`.
pub(crate) fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// A hint to append to a message about the unknown `name`, or nothing if no known name is near.
pub(crate) fn did_you_mean<T: AsRef<str>>(
    name: &str,
    known: impl IntoIterator<Item = T>,
) -> String {
    let lowered = name.to_lowercase();
    let distances = known.into_iter().map(|other| {
        let other = other.as_ref();
        let distance = strsim::damerau_levenshtein(&lowered, &other.to_lowercase());
        (distance, other.to_owned())
    });
    match distances.min() {
        Some((distance, nearest)) if distance <= name.len().div_ceil(3) => {
            format!("; did you mean `{nearest}`?")
        }
        _ => String::new(),
    }
}
