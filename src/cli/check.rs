//! `eggshape check`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use eggshape::Rules;

use super::Outcome;

/// Runs the examples of rule files, and searches each rule for a counterexample
#[derive(Args)]
pub struct Check {
    /// `.rules` files, or folders of them [default: the built-in rules]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as naming the file
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Checks only those whose name or file has this in it
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Lists each built-in rule that passes too
    #[arg(short, long)]
    verbose: bool,
}

impl Check {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let files = [self.files, self.rules].concat();
        let rules = Rules::builtin().with_files(&files)?;
        let only = self.only.unwrap_or_default();
        let is_empty = !files.is_empty() && rules.list().len() == Rules::builtin().list().len();
        let (mut passed, mut wrong, mut unchecked, mut instances) = (0, 0, 0, 0);
        for finding in rules
            .check_only(&only)
            .take(if is_empty { 0 } else { usize::MAX })
        {
            instances += finding.instances;
            match (finding.passed(), finding.failed()) {
                (true, _) => passed += 1,
                (_, true) => wrong += 1,
                _ => unchecked += 1,
            }
            if !finding.passed() || self.verbose || !files.is_empty() {
                writeln!(out, "{finding}{}", if finding.failed() { "\n" } else { "" })?;
                out.flush()?;
            }
        }
        writeln!(
            out,
            "{passed} passed, {wrong} wrong, {unchecked} unchecked; {instances} instances tried"
        )?;
        match (wrong, unchecked) {
            (0, 0) => Ok(()),
            (0, _) => Err("not every rule could be checked".into()),
            _ => Err("not every rule holds".into()),
        }
    }
}
