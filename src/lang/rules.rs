//! A set of loaded rule files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use indexmap::{IndexMap, IndexSet};

use super::abbreviations::Abbreviation;
use super::diagnostic::Source;
use super::ops::{Foreign, Op};
use super::syntax::Syntax;
use super::tree::{Definition, Entry, Form};
use crate::error::{Error, Result, did_you_mean, ensure, error, join};
use crate::files::read_text;
use crate::op::{Kind, PRIMITIVES, Primitive, Sort};

/// The most bytes that a rule file may have.
const MAX_FILE: u64 = 16 << 20;

/// The names that `skip` takes only because a release had them.
const RETIRED: &str = include_str!("../../rules/retired.txt");

/// The names that stand for `name` now, if a line of `retired` starts with it.
fn successors<'a>(retired: &'a str, name: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    for line in retired.lines().filter(|line| !line.starts_with(';')) {
        let mut words = line.split_whitespace();
        if words.next() == Some(name) {
            return Some(words);
        }
    }
    None
}

macro_rules! embed {
    ($($file:literal,)*) => {
        [$((concat!("rules/", $file, ".rules"), include_str!(concat!("../../rules/", $file, ".rules")))),*]
    };
}

/// The built-in files. Their order does not matter.
const BUILTIN: &[(&str, &str)] = &embed![
    "ops",
    "layers",
    "fft",
    "fill",
    "indexing",
    "windows",
    "quantized",
    "integers",
    "blocks",
    "halves",
    "dims",
    "scalars",
    "views",
    "algebra",
    "motion",
    "weights",
    "linear-maps",
    "compose",
    "fusion",
    "layout",
    "fallback",
    "export",
    "lowerings/arithmetic",
    "lowerings/channels-last",
    "lowerings/copies",
    "lowerings/pools",
    "lowerings/products",
    "lowerings/rank",
    "lowerings/resizes",
    "lowerings/splits",
    "lowerings/unrolling",
    "approximations",
    "onnxruntime",
    "onnx/core",
    "onnx/shapes",
    "onnx/activations",
    "onnx/attention",
    "onnx/images",
    "onnx/indexing",
    "onnx/microsoft",
    "onnx/ml",
    "onnx/norms",
    "onnx/products",
    "onnx/quantized",
    "onnx/recurrent",
    "onnx/signals",
    "onnx/windows",
    "paddle/founding",
    "paddle/math",
    "paddle/tensors",
    "paddle/layers",
    "paddle/images",
];

/// Rules, ops and facts: the built-in ones and those of any files that were added.
///
/// ```
/// let rules = eggshape::Rules::builtin()
///     .with_text("mine.rules", "(rule twice (add ?x ?x) => (mul ?x 2))")?
///     .skip("flatten")?;
/// assert!(rules.list().iter().any(|rule| rule.name == "twice"));
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone)]
pub struct Rules(Arc<Library>);

#[derive(Clone, Default)]
pub(super) struct Library {
    pub entries: Vec<Arc<Entry>>,
    /// What each name means in the files still to come. Users' names hide built-in ones, so that
    /// a new built-in name breaks no file.
    pub names: IndexMap<Arc<str>, Named, rustc_hash::FxBuildHasher>,
    /// The names that users' files have taken, for ops and for rules.
    pub taken: IndexMap<Arc<str>, super::Span>,
    /// Indices of entries, by the foreign op that they define.
    pub definitions: IndexMap<Arc<str>, Vec<usize>>,
    skipped: IndexSet<usize>,
}

#[derive(Clone)]
pub(super) enum Named {
    Op(Op),
    Abbreviation(Arc<Abbreviation>),
    Family(Arc<[Syntax]>),
}

/// One named form of a rule file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuleInfo {
    /// The name of the rule, the op, the fact or the target.
    pub name: String,
    /// `rule`, `op`, `fact` or `target`.
    pub form: &'static str,
    /// The file that it is in.
    pub file: String,
    /// The line on which it starts, from 1.
    pub line: usize,
    /// The comment above it.
    pub comment: String,
    /// Whether it may change rounding.
    pub rounds: bool,
    /// Whether it runs only for a target that uses it.
    pub optional: bool,
    /// Whether it was turned off.
    pub skipped: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self::builtin()
    }
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Rules({} forms)", self.0.entries.len())
    }
}

impl Rules {
    /// The rules that come with eggshape.
    pub fn builtin() -> Self {
        static RULES: LazyLock<Rules> = LazyLock::new(|| {
            let mut library = Library::default();
            library.names.extend(
                PRIMITIVES
                    .values()
                    .map(|op| (op.name.into(), Named::Op(Op::Primitive(op)))),
            );
            let files = BUILTIN.iter().map(|(name, text)| Source::new(name, text));
            let sources: Vec<_> = files.chain([elementwise_families()]).collect();
            library
                .load(&sources, true)
                .unwrap_or_else(|error| panic!("the built-in rules load:\n{error}"));
            Rules(library.into())
        });
        RULES.clone()
    }

    /// Adds the forms in `text`. Messages call it `name`.
    pub fn with_text(self, name: &str, text: &str) -> Result<Self> {
        self.with_sources(&[Source::new(name, text)])
    }

    /// Adds files, and the `.rules` files of folders. They may use each other's ops, in any order.
    pub fn with_files(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut files = IndexSet::new();
        for path in paths {
            files.extend(rule_files(path.as_ref())?);
        }
        let sources = files.iter().map(|file| {
            let size = file
                .metadata()
                .map_err(|cause| Error::io(file, cause))?
                .len();
            ensure!(
                size <= MAX_FILE,
                Limit,
                "{}: a rule file has at most {MAX_FILE} bytes",
                file.display()
            );
            Ok(Source::new(&file.display().to_string(), &read_text(file)?))
        });
        self.with_sources(&sources.collect::<Result<Vec<_>>>()?)
    }

    fn with_sources(mut self, sources: &[Arc<Source>]) -> Result<Self> {
        if !sources.is_empty() {
            Arc::make_mut(&mut self.0).load(sources, false)?;
        }
        Ok(self)
    }

    /// Turns off a rule or a fact, the decomposition of an op, or a whole file, such as `views`.
    pub fn skip(mut self, name: &str) -> Result<Self> {
        let entries = &self.0.entries;
        let chosen: Vec<_> = (0..entries.len())
            .filter(|&index| entries[index].aliases().any(|own| own == name))
            .collect();
        if chosen.is_empty() {
            if let Some(mut successors) = successors(RETIRED, name) {
                return successors.try_fold(self, Self::skip);
            }
            let hint = did_you_mean(name, entries.iter().flat_map(|entry| entry.aliases()));
            return Err(error!(
                Rules,
                "no rule or rule file is called `{name}`{hint}"
            ));
        }
        Arc::make_mut(&mut self.0).skipped.extend(chosen);
        Ok(self)
    }

    /// Every rule, op, fact and target, file by file.
    pub fn list(&self) -> Vec<RuleInfo> {
        let describe = |(index, entry): (usize, &Arc<Entry>)| RuleInfo {
            name: entry.name.to_string(),
            form: match entry.form {
                Form::Rule(_) => "rule",
                Form::Op(_) | Form::Definition(_) => "op",
                Form::Fact(_) => "fact",
                Form::Target(_) => "target",
            },
            file: entry.at.source.name.clone(),
            line: entry.at.line(),
            comment: entry.at.comment(),
            rounds: matches!(&entry.form, Form::Rule(rule) if rule.rounds),
            optional: entry.optional,
            skipped: self.0.skipped.contains(&index),
        };
        self.0.entries.iter().enumerate().map(describe).collect()
    }

    /// Every form, with whether it is in use.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Arc<Entry>, bool)> {
        self.0
            .entries
            .iter()
            .enumerate()
            .map(|(index, entry)| (entry, !self.0.skipped.contains(&index)))
    }

    /// Every form, in the order of loading.
    pub(crate) fn library_entries(&self) -> &[Arc<Entry>] {
        &self.0.entries
    }

    /// The forms that are in use.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Arc<Entry>> {
        let active = self.entries().filter(|(_, active)| *active);
        active.map(|(entry, _)| entry)
    }

    /// The op that users mean by `name`.
    pub(crate) fn op(&self, name: &str) -> Result<Op> {
        self.0
            .op(name)
            .cloned()
            .map_err(|message| error!(Model, "{message}"))
    }

    /// The names of all ops, and of the foreign ones that have a definition.
    pub(crate) fn op_names(&self) -> impl Iterator<Item = &str> {
        let ops = self
            .0
            .names
            .iter()
            .filter(|(_, named)| matches!(named, Named::Op(_)));
        ops.map(|(name, _)| name)
            .chain(self.0.definitions.keys())
            .map(|name| &**name)
    }

    /// The built-in op that our own code names, whatever users have called theirs.
    pub(crate) fn builtin_op(name: &str) -> Op {
        Self::builtin()
            .op(name)
            .expect("our code names built-in ops only")
    }

    /// Whether some `op` form defines the foreign op `name`, at any version.
    pub(crate) fn defines(&self, name: &str) -> bool {
        self.0.definitions.contains_key(name)
    }

    /// The definitions that hold at the version of `foreign`, users' before built-in ones.
    pub(crate) fn definitions(&self, foreign: &Foreign) -> Vec<&Definition> {
        let indices = self.0.definitions.get(&foreign.name).into_iter().flatten();
        let mut found: Vec<_> = indices
            .filter(|index| !self.0.skipped.contains(*index))
            .filter_map(|&index| match &*self.0.entries[index] {
                Entry {
                    form: Form::Definition(definition),
                    builtin,
                    ..
                } => Some((*builtin, &**definition)),
                _ => None,
            })
            .filter(|(_, definition)| foreign.version == 0 || definition.since <= foreign.version)
            .collect();
        let latest = found
            .iter()
            .map(|(builtin, definition)| (!builtin, definition.since))
            .max();
        found.retain(|(builtin, definition)| Some((!builtin, definition.since)) == latest);
        found
            .into_iter()
            .map(|(_, definition)| definition)
            .collect()
    }

    pub(super) fn library(&self) -> &Library {
        &self.0
    }
}

impl Entry {
    /// The names by which `skip` and `uses` mean this form: its own, and its file's with or without
    /// the folder and the extension. A built-in form also goes by its folder, such as `lowerings`.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        let source = &*self.at.source.name;
        let file = Path::new(source);
        let mut parts = vec![file.file_stem(), file.file_name()];
        if self.builtin
            && let Ok(within) = file.strip_prefix("rules")
        {
            parts.push(within.parent().and_then(Path::file_name));
        }
        let parts = parts.into_iter().filter_map(|part| part?.to_str());
        [&*self.name, source].into_iter().chain(parts)
    }
}

impl Library {
    pub fn op(&self, name: &str) -> Result<&Op, String> {
        match self.names.get(name) {
            Some(Named::Op(op)) => Ok(op),
            _ => {
                let functions = super::FUNCTIONS.keys().copied();
                let known = self
                    .names
                    .keys()
                    .map(|name| &**name)
                    .chain(functions)
                    .filter(|known| *known != name);
                Err(format!("unknown op `{name}`{}", did_you_mean(name, known)))
            }
        }
    }
}

/// The families `unary` and `binary`, which follow from the definitions of the primitives.
fn elementwise_families() -> Arc<Source> {
    let family = |name: &str, arity: usize| {
        let fits = |op: &&Primitive| {
            op.params.len() == arity && op.params.iter().all(|p| p.1 == Sort::Tensor)
        };
        let members = PRIMITIVES
            .values()
            .copied()
            .filter(|op| op.kind == Kind::Elementwise)
            .filter(fits);
        format!("(family {name} {})", join(members.map(|op| op.name), " "))
    };
    Source::new("primitives", &(family("unary", 1) + &family("binary", 2)))
}

fn rule_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = path
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.map_err(|cause| Error::io(path, cause))?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension == "rules")
    });
    files.sort();
    ensure!(
        !files.is_empty(),
        Rules,
        "{}: the folder has no `.rules` file",
        path.display()
    );
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::successors;

    #[test]
    fn a_retired_name_stands_for_the_rest_of_its_line() {
        let retired = "; a comment\n\ngone\r\nsplit first second\n";
        let lookup = |name| successors(retired, name).map(Vec::from_iter);
        assert_eq!(lookup("gone"), Some(vec![]));
        assert_eq!(lookup("split"), Some(vec!["first", "second"]));
        assert_eq!([lookup("first"), lookup(";")], [None, None]);
    }
}
