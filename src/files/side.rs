//! Names the side files that hold weights, and removes one only when no model is left that needs it.
//!
//! A side file's name has a hash in it, so a file that holds the name as text refers to it, in
//! whatever format.

use std::path::{Path, PathBuf};

use super::replace::folders_of;
use crate::tensor::MappedFile;

const SUFFIX: &str = ".data";
const HASH_DIGITS: usize = 16;

/// How many bytes of a folder's other files are searched for a name. Past that, a side file stays.
const MAX_SEARCHED: u64 = 1 << 30;

/// The name of the side file of the model at `model` whose contents have this hash.
pub fn side_file_name(model: &Path, hash: u64) -> String {
    format!("{}.{hash:0HASH_DIGITS$x}{SUFFIX}", file_name(model))
}

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn is_named_after(model: &Path, file: &Path) -> bool {
    let name = file_name(file);
    let digits = name.trim_end_matches(SUFFIX).rsplit('.').next();
    match u64::from_str_radix(digits.unwrap_or_default(), 16) {
        Ok(hash) => side_file_name(model, hash) == name,
        Err(_) => false,
    }
}

/// Whether `file` refers to `side_file`, or `None` if it cannot be read.
fn refers_to(file: &Path, side_file: &Path) -> Option<bool> {
    if file.metadata().ok()?.len() == 0 {
        return Some(false);
    }
    let name = file_name(side_file);
    let contents = MappedFile::open(file).ok()?;
    let holds = |text: &str| {
        let mut windows = contents.as_ref().windows(text.len());
        windows.any(|window| window == text.as_bytes())
    };
    // A `.graph` file escapes quotes and backslashes, as JSON does.
    let quoted = serde_json::Value::from(name.as_str()).to_string();
    Some(holds(&name) || (quoted.contains('\\') && holds(&quoted)))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    files.retain(|file| file.is_file());
    files.sort();
    files
}

#[cfg(unix)]
fn has_other_names(file: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    file.metadata().is_ok_and(|data| data.nlink() > 1)
}

#[cfg(not(unix))]
fn has_other_names(_: &Path) -> bool {
    false
}

/// The side files that are named after an output, as they were before it was replaced.
pub struct OldSideFiles {
    model: PathBuf,
    /// Each file, and whether it belonged to the model that is replaced.
    files: Vec<(PathBuf, bool)>,
}

impl OldSideFiles {
    /// Looks at the folder before the output at `model` is written.
    pub fn of(model: &Path) -> Self {
        // Under another name, the old model outlives its replacement.
        let is_replaced = model.is_file() && !has_other_names(model);
        let mut files = Vec::new();
        for folder in folders_of(model).unwrap_or_default() {
            for file in files_in(&folder) {
                if is_named_after(model, &file) {
                    let belonged = is_replaced && refers_to(model, &file) == Some(true);
                    files.push((file, belonged));
                }
            }
        }
        Self {
            model: model.into(),
            files,
        }
    }

    /// Removes those that only the replaced model needed, and returns a note on each other one.
    pub fn tidy(self) -> Vec<String> {
        let mut notes = Vec::new();
        for (file, belonged) in &self.files {
            if self.model.is_file() && refers_to(&self.model, file) == Some(true) {
                continue;
            }
            let reason = match doubt(file) {
                Some(reason) => reason,
                None if !belonged => "it may belong to a model that lies elsewhere".into(),
                None => match std::fs::remove_file(file) {
                    Ok(()) => continue,
                    Err(cause) => cause.to_string(),
                },
            };
            notes.push(format!(
                "the old side file `{}` was kept: {reason}",
                file_name(file)
            ));
        }
        notes
    }
}

/// Why another file in its folder may need `side_file`, if one may.
fn doubt(side_file: &Path) -> Option<String> {
    let mut searched = 0;
    for other in files_in(super::folder_of(side_file)) {
        let name = file_name(&other);
        if other != side_file && other.canonicalize().is_ok_and(|real| real == side_file) {
            return Some(format!("`{name}` is a link to it"));
        }
        if name.ends_with(SUFFIX) {
            continue;
        }
        searched += other.metadata().map_or(0, |data| data.len());
        if searched > MAX_SEARCHED {
            return Some("its folder is too large to search for models that need it".into());
        }
        match refers_to(&other, side_file) {
            Some(false) => {}
            Some(true) => return Some(format!("`{name}` refers to it")),
            None => return Some(format!("`{name}` cannot be read, and may refer to it")),
        }
    }
    None
}
