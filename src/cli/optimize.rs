//! `eggshape optimize`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use eggshape::{Graph, Optimizer, Report, Saver, Stop, Target};
use indexmap::IndexMap;
use indicatif::ProgressBar;

use super::options::ModelOptions;
use super::table::write_table;
use super::{Outcome, tell};

/// Writes the cheapest equivalent of a model
#[derive(Args)]
pub struct Optimize {
    #[command(flatten)]
    options: ModelOptions,
    /// An `.onnx` file; or, for eggshape's own kernels, a `.graph` file or a `.dot` drawing
    #[arg(value_name = "OUT", help_heading = None)]
    output: PathBuf,

    /// The ONNX opset to write [default: the model's own]
    #[arg(long, value_name = "N", help_heading = "Target")]
    opset: Option<i64>,
    /// Forbids these ops, by ONNX's names or by ours
    #[arg(
        long,
        value_name = "OP",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    without: Vec<String>,
    /// Forbids all ops but these
    #[arg(
        long,
        value_name = "OP",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    only: Option<Vec<String>>,
    /// Forbids arithmetic on 0-D tensors
    #[arg(long, help_heading = "Target")]
    no_scalars: bool,

    /// Keeps the weights of an ONNX file in a side file, as they always are past 2 GB
    #[arg(long, help_heading = "Output")]
    save_as_external_data: bool,
    /// Runs both models at several sizes first, and writes nothing if they differ
    #[arg(long, help_heading = "Output")]
    check: bool,
    /// Shows which rule made which node, from which nodes of the model
    #[arg(long, help_heading = "Output")]
    explain: bool,
    /// Shows where a rule matched, what refused it, and where its result cost more
    #[arg(long, value_name = "RULE", help_heading = "Output")]
    why_not: Option<String>,
}

impl Optimize {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        // It draws on a terminal only, and is wiped when it is dropped.
        let progress = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(100));
        progress.set_message("reading");
        let model = self.options.load()?;
        let optimizer = self.optimizer(&model)?;
        progress.set_message("optimizing");
        let (result, report) = optimizer.optimize(&model).map_err(self.options.blame())?;
        // A file also has the nodes that compute sizes, which a graph leaves to the writer.
        let written = if self.writes_onnx() {
            &result.through_onnx().map_err(self.options.blame())?
        } else {
            &result
        };
        let mut runs = None;
        if self.check {
            progress.set_message("checking");
            let comparison = model.compare(written).map_err(self.options.blame())?;
            if let Some(difference) = comparison.difference {
                return Err(
                    format!("the models differ, so nothing was written: {difference}").into(),
                );
            }
            runs = Some((comparison.runs, comparison.random));
        }
        progress.set_message("writing");
        let saver = Saver::new().external_data(self.save_as_external_data);
        let saved = saver.write(&result, &self.output)?;
        progress.finish_and_clear();
        for message in &saved.notes {
            tell("note", message);
        }

        summarize(out, &model, written, &report)?;
        if let Some((runs, random)) = runs {
            writeln!(out, "checked: both models agree at {runs} sizes")?;
            random.iter().for_each(|name| {
                tell(
                    "note",
                    format_args!("`{name}` is random; only its type was checked"),
                )
            });
        }
        report
            .explanation
            .iter()
            .chain(&report.why_not)
            .try_for_each(|text| writeln!(out, "\n{text}"))?;
        if report.stop != Stop::Saturated {
            tell(
                "note",
                format_args!(
                    "the search {}; the result is right, but may not be the cheapest",
                    report.stop
                ),
            );
        }
        if self.opset.is_some_and(|asked| asked != result.opset()) {
            tell(
                "note",
                format_args!(
                    "written at opset {}, the last at which onnxruntime runs random ops",
                    result.opset()
                ),
            );
        }
        let overridable = model
            .inputs()
            .iter()
            .filter(|input| input.default().is_some())
            .count();
        if overridable > 0 {
            tell(
                "note",
                format_args!(
                    "initializers that are also inputs ({overridable}) can be overridden, so they were not folded; \
                 --freeze-initializers makes them constants"
                ),
            );
        }
        Ok(())
    }

    fn writes_onnx(&self) -> bool {
        self.output
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
    }

    fn optimizer(&self, model: &Graph) -> Outcome<Optimizer> {
        let mut target = match (self.opset, self.writes_onnx()) {
            (Some(opset), _) => Target::onnx(opset),
            (None, true) => Target::onnx(model.opset()),
            (None, false) => Target::cpu(),
        };
        target = self
            .only
            .iter()
            .fold(target.without(&self.without), Target::only);
        target = if self.no_scalars {
            target.no_scalars()
        } else {
            target
        };
        let optimizer = Optimizer::new()
            .target(target)
            .exact(self.options.exact)
            .lower_only(self.options.no_optimize);
        Ok(self
            .why_not
            .iter()
            .fold(optimizer.explain(self.explain), |optimizer, rule| {
                optimizer.why_not(rule)
            }))
    }
}

/// Writes the op counts, the rules and the costs. The Python package prints its reports with this too.
pub fn summarize(out: &mut dyn Write, model: &Graph, result: &Graph, report: &Report) -> Outcome {
    let mut counts: IndexMap<String, [usize; 2]> = IndexMap::new();
    for (side, graph) in [model, result].into_iter().enumerate() {
        for (op, count) in graph.op_counts() {
            counts
                .entry(op.trim_start_matches("onnx.").into())
                .or_default()[side] += count;
        }
    }
    let total = [0, 1].map(|side| counts.values().map(|count| count[side]).sum::<usize>());
    let rows = counts.into_iter().chain([("total".into(), total)]);
    write_table(
        out,
        ["op", ">before", ">after"],
        rows.map(|(op, [a, b])| [op, a.to_string(), b.to_string()]),
    )?;
    if !report.rules.is_empty() {
        writeln!(out)?;
        write_table(
            out,
            ["rule", ">uses"],
            report
                .rules
                .iter()
                .map(|(rule, uses)| [rule.clone(), uses.to_string()]),
        )?;
    }
    let Report {
        stop,
        iterations,
        enodes,
        cost_before,
        cost_after,
        ..
    } = report;
    let plural = if *iterations == 1 { "" } else { "s" };
    writeln!(
        out,
        "\n{stop} after {iterations} iteration{plural}, at {enodes} e-nodes; cost {cost_before:.0} -> {cost_after:.0}"
    )?;
    Ok(())
}
