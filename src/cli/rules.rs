//! `eggshape rules`.

use std::io::Write;

use clap::Args;

use super::Outcome;
use super::options::RuleOptions;
use super::table::write_table;

/// Lists the rules, ops, facts and targets, with their files and lines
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
        if let Some(text) = &self.filter {
            forms.retain(|form| form.name.contains(text) || form.file.contains(text));
        }
        let mut rows = Vec::new();
        for form in forms {
            let mut notes = Vec::new();
            if form.rounds {
                notes.push("(rounds)");
            }
            if form.optional {
                notes.push("(optional)");
            }
            if form.skipped {
                notes.push("(skipped)");
            }
            if self.filter.is_some() {
                notes.push(&form.comment);
            }
            let place = format!("{}:{}", form.file, form.line);
            rows.push([form.form.into(), form.name.clone(), place, notes.join(" ")]);
        }
        Ok(write_table(out, ["form", "name", "place", "notes"], rows)?)
    }
}
