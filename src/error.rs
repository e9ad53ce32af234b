//! The one error type of the crate.

use std::fmt::{self, Display};
use std::path::Path;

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
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn io(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, format!("{}: {cause}", path.display()))
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `place` in front of the message.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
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
