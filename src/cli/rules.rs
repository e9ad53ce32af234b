//! `eggshape rules`.

use std::io::Write;

use clap::Args;

use super::Outcome;
use super::options::RuleOptions;
use super::table::write_table;

/// Lists the rules, ops and facts, with their files and lines
#[derive(Args)]
pub struct ListRules {
    /// Lists only those whose name or file has this in it, with their comments
    #[arg(value_name = "TEXT")]
    filter: Option<String>,
    /// Prints the reference of ops and functions instead, as Markdown
    #[arg(long, conflicts_with = "filter")]
    reference: bool,
    #[command(flatten)]
    options: RuleOptions,
}

impl ListRules {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let rules = self.options.rules()?;
        if self.reference {
            return Ok(write!(out, "{}", rules.reference())?);
        }
        let mut forms = rules.list();
        forms.retain(|form| {
            self.filter
                .iter()
                .all(|text| form.name.contains(text) || form.file.contains(text))
        });
        let rows = forms.into_iter().map(|form| {
            let marks = [
                (form.rounds, "(rounds)"),
                (form.skipped, "(skipped)"),
                (self.filter.is_some(), &form.comment),
            ];
            let notes: Vec<&str> = marks
                .iter()
                .filter(|mark| mark.0)
                .map(|mark| mark.1)
                .collect();
            [
                form.form.into(),
                form.name.clone(),
                format!("{}:{}", form.file, form.line),
                notes.join(" "),
            ]
        });
        Ok(write_table(out, ["form", "name", "place", "notes"], rows)?)
    }
}
