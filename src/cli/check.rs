//! `eggshape check`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use eggshape::{Finding, Rules};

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
    /// Also proves each rule for every size, with `z3` from the PATH
    #[arg(long)]
    prove: bool,
    /// Lists each built-in rule that passes too
    #[arg(short, long)]
    verbose: bool,
}

impl Check {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let files = [self.files, self.rules].concat();
        let rules = Rules::builtin().with_files(&files)?;
        for target in rules.list().iter().filter(|form| form.form == "target") {
            let _ = rules.target(&target.name)?;
        }
        let only = self.only.unwrap_or_default();
        // Files that add nothing must not be answered for by the built-in rules.
        let adds_nothing = !files.is_empty() && rules.list().len() == Rules::builtin().list().len();
        let findings: Box<dyn Iterator<Item = eggshape::Result<Finding>>> = match self.prove {
            _ if adds_nothing => Box::new(std::iter::empty()),
            true => Box::new(rules.prove_only(&only)?),
            false => Box::new(rules.check_only(&only).map(Ok)),
        };

        let mut tally = Tally::default();
        for finding in findings {
            let mut finding = finding?;
            // Most built-in rules share abbreviations, of which each uses only some arms.
            if files.is_empty() && !self.verbose {
                finding.unreached.clear();
            }
            tally.add(&finding);
            let has_verdict = finding.proved() || finding.tested_only().is_some();
            if !finding.passed() || has_verdict || self.verbose || !files.is_empty() {
                writeln!(out, "{finding}{}", if finding.failed() { "\n" } else { "" })?;
                out.flush()?;
            }
        }
        writeln!(out, "{}", tally.summary(self.prove))?;
        match (tally.wrong, tally.unchecked) {
            (0, 0) => Ok(()),
            (0, _) => Err("not every rule could be checked".into()),
            _ => Err("not every rule holds".into()),
        }
    }
}

#[derive(Default)]
struct Tally {
    /// Those over the reals included.
    proved: usize,
    over_reals: usize,
    tested_only: usize,
    /// The forms that passed, and of which no proof was tried.
    passed: usize,
    wrong: usize,
    unchecked: usize,
    instances: usize,
}

impl Tally {
    fn add(&mut self, finding: &Finding) {
        self.instances += finding.instances;
        self.over_reals += usize::from(finding.proved_over_reals());
        if finding.failed() {
            self.wrong += 1;
        } else if !finding.passed() {
            self.unchecked += 1;
        } else if finding.proved() {
            self.proved += 1;
        } else if finding.tested_only().is_some() {
            self.tested_only += 1;
        } else {
            self.passed += 1;
        }
    }

    fn summary(&self, with_proofs: bool) -> String {
        let Self {
            proved,
            over_reals,
            tested_only,
            passed,
            wrong,
            unchecked,
            instances,
        } = self;
        let rest = format!("{wrong} wrong, {unchecked} unchecked; {instances} instances tried");
        if !with_proofs {
            return format!("{passed} passed, {rest}");
        }
        let ops = match passed {
            0 => String::new(),
            1 => "1 op passed, ".into(),
            _ => format!("{passed} ops passed, "),
        };
        format!(
            "{proved} proved ({over_reals} over the reals), {tested_only} tested only, {ops}{rest}"
        )
    }
}
