//! What the tests share: the binary, their data and scratch folders.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use eggshape::{Compiler, Loader, Model, Rules, Tensor};

/// How a command ended.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// The message of a command that must have refused its input.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert_eq!(self.status, Some(1), "{self:?}");
        self.stderr
    }
}

/// Runs the binary in the repository's root.
pub fn eggshape(arguments: &[impl AsRef<OsStr>]) -> Finished {
    Finished::of(Command::new(env!("CARGO_BIN_EXE_eggshape")).args(arguments))
}

/// A file or folder under `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(name)
}

/// A folder that is removed when the test ends.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Runs the binary in this folder.
    pub fn eggshape(&self, arguments: &[impl AsRef<OsStr>]) -> Finished {
        Finished::of(
            Command::new(env!("CARGO_BIN_EXE_eggshape"))
                .current_dir(&self.0)
                .args(arguments),
        )
    }
}

/// A `.npy` file with this dtype code, order and shape in its header, as NumPy lays it out.
pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}");
    let header = format!("{header:117}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

/// The folders in a folder, by name. There is at least one.
pub fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(parent)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "{} holds no folder", parent.display());
    folders.sort();
    folders
}

/// How the outputs of `model` differ from those of the data sets in the folder `case`, if they do.
///
/// The data sets are folders, within `case` or within its `arrays.npz`.
pub fn case_faults(case: &Path, model: &Model) -> Vec<String> {
    let unpacked = tempfile::Builder::new()
        .prefix(case.file_name().unwrap())
        .tempdir()
        .unwrap();
    let sets = match std::fs::File::open(case.join("arrays.npz")) {
        Ok(archive) => {
            zip::ZipArchive::new(archive)
                .unwrap()
                .extract(&unpacked)
                .unwrap();
            folders(unpacked.path())
        }
        Err(_) => folders(case),
    };
    let mut faults = Vec::new();
    for set in sets {
        let (given, wanted) = (numbered(&set, "input"), numbered(&set, "output"));
        let named = |(at, (name, tensor)): (usize, (Option<String>, Tensor))| {
            (
                name.unwrap_or_else(|| model.inputs()[at].name().into()),
                tensor,
            )
        };
        let mut report = |fault: String| faults.push(format!("{}: {fault}", set.display()));
        match model.run(given.into_iter().enumerate().map(named)) {
            Err(error) => report(error.to_string()),
            Ok(found) if found.len() != wanted.len() => report(format!("{} outputs", found.len())),
            Ok(found) => {
                for ((name, found), (_, wanted)) in
                    model.output_names().iter().zip(&found).zip(&wanted)
                {
                    if let Some(difference) = found.difference(wanted).unwrap() {
                        report(format!("`{name}`: {difference}"));
                    }
                }
            }
        }
    }
    faults
}

/// As [`case_faults`], for the model in the file `path`, both optimized and not.
pub fn file_faults(case: &Path, path: &Path, loader: &Loader) -> Vec<String> {
    let check = |optimize| match loader
        .load(path)
        .and_then(|graph| Compiler::new().optimize(optimize).compile(&graph))
    {
        Ok(model) => case_faults(case, &model),
        Err(error) => vec![format!("{}: {error}", case.display())],
    };
    [true, false].into_iter().flat_map(check).collect()
}

/// The arrays `STEM_0`, `STEM_1` and so on of a data set, with the names that they store.
fn numbered(set: &Path, stem: &str) -> Vec<(Option<String>, Tensor)> {
    let file = |at| {
        ["pb", "npy"]
            .map(|kind| set.join(format!("{stem}_{at}.{kind}")))
            .into_iter()
            .find(|file| file.exists())
    };
    (0..)
        .map_while(file)
        .map(|file| Tensor::load_named(file).unwrap())
        .collect()
}

/// Checks the part of a page under `docs` between `<!-- NAME -->` and `<!-- /NAME -->`, or, if
/// `EGGSHAPE_UPDATE` is set, rewrites it.
#[track_caller]
pub fn check_generated(page: &str, name: &str, wanted: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("docs")
        .join(page);
    let text = std::fs::read_to_string(&path)
        .unwrap()
        .replace("\r\n", "\n");
    let (start, end) = (format!("<!-- {name} -->\n"), format!("\n<!-- /{name} -->"));
    let (before, rest) = text.split_once(&start).unwrap();
    let (found, after) = rest.split_once(&end).unwrap();
    if std::env::var_os("EGGSHAPE_UPDATE").is_some() {
        std::fs::write(path, format!("{before}{start}{wanted}{end}{after}")).unwrap();
    } else {
        assert_eq!(
            found, wanted,
            "docs/{page} is out of date; run this test with EGGSHAPE_UPDATE=1"
        );
    }
}

/// The foreign ops of a domain that the built-in rules define, with `others`, as a paragraph.
pub fn defined_ops(domain: &str, others: &[&str]) -> String {
    let forms = Rules::builtin().list();
    let defined = forms
        .iter()
        .filter(|form| form.form == "op")
        .filter_map(|form| form.name.strip_prefix(domain));
    let names: BTreeSet<_> = defined.chain(others.iter().copied()).collect();
    let mut lines = vec![format!("{} ops:", names.len())];
    for name in names {
        match lines
            .last_mut()
            .filter(|line| line.len() + name.len() < 110)
        {
            Some(line) => *line += &format!(" {name},"),
            None => lines.push(format!("{name},")),
        }
    }
    format!("{}.", lines.join("\n").trim_end_matches(','))
}

/// SplitMix64, so that a seed gives the same cases on every machine.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// A number between -1 and 1.
    pub fn signed(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        (1..items.len())
            .rev()
            .for_each(|at| items.swap(at, self.below(at + 1)));
        items
    }
}

/// The result of `work`, or the message that it panicked with.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|cause| {
        let fixed = cause.downcast_ref::<&str>().map(ToString::to_string);
        format!(
            "panic: {}",
            fixed
                .or(cause.downcast_ref::<String>().cloned())
                .unwrap_or_default()
        )
    })
}

/// The seeds that an environment variable gives as `FIRST..END`, or else the first `count`.
pub fn seeds(variable: &str, count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var(variable) else {
        return 0..count;
    };
    let (first, end) = range.split_once("..").expect("a range such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}
