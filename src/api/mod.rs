//! The front door: files in, files out, and models that run. It ties the other modules together.

mod arrays;
mod compare;
mod half;
mod load;
mod model;
mod nan;
mod save;
mod sources;

pub use arrays::save_npz;
pub use compare::{Checker, Comparison};
pub use half::Halved;
pub use load::Loader;
pub use model::{Compiler, Kernel, KernelCall, Model, Precision};
pub use nan::NanOrigin;
pub use save::{Saved, Saver};
pub use sources::model_files;

use std::path::Path;

use crate::error::Error;

/// The extension of `path` in lower case; empty if it has none.
fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Puts the name of a file in front of an error that does not start with it.
fn in_file(path: &Path) -> impl Fn(Error) -> Error {
    move |error| {
        let name = path.display().to_string();
        let error = error.with_file(path);
        if error.to_string().starts_with(&name) {
            error
        } else {
            error.at(name)
        }
    }
}
