//! `eggshape optimize`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use eggshape::{
    Approximation, Checker, Comparison, Graph, Input, Optimizer, Report, Saver, Stop, Target,
};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressFinish};

use super::options::{ModelOptions, Precision};
use super::paths::{has_extension, is_same_file, is_standard_output, protect};
use super::table::write_table;
use super::{Outcome, inputs, note};

/// Writes the cheapest equivalent of a model
#[derive(Args)]
pub struct Optimize {
    #[command(flatten)]
    options: ModelOptions,
    /// An `.onnx` file; or, for eggshape's own kernels, a `.graph` file or a `.dot` drawing
    #[arg(value_name = "OUT", help_heading = None)]
    output: PathBuf,
    /// Inputs that --check and --precision f16 try too, given as for `run`
    #[arg(value_name = "[NAME=]FILE", requires = "check", help_heading = None)]
    inputs: Vec<String>,

    /// `onnxruntime`, or a rule file that declares a target [default: `onnx` for an `.onnx` file, or else `cpu`]
    #[arg(long, value_name = "NAME|FILE", help_heading = "Target")]
    target: Option<PathBuf>,
    /// The ONNX opset to write [default: the target's, or the model's own]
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
        if self.options.ignore_padding {
            return Err(
                "--ignore-padding changes results, and is for `run` and `bench` only".into(),
            );
        }
        match self.options.precision {
            Precision::Bf16 => {
                return Err(
                    "--precision bf16 is for `run` and `bench`; a file takes f32 or f16".into(),
                );
            }
            Precision::F16 if self.options.exact => {
                return Err("--precision f16 changes rounding, which --exact forbids".into());
            }
            Precision::F16 if !self.writes_onnx() => {
                return Err("--precision f16 needs an `.onnx` file as its output".into());
            }
            _ => {}
        }
        // It draws on a terminal only, and is wiped when it is dropped.
        let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(100));
        progress.set_message("reading");
        let (model, target) = self.load()?;
        let is_onnx = target.is_onnx();
        self.protect_inputs(&model)?;
        let checker = self.checker(&model)?;

        progress.set_message("optimizing");
        let optimized = self.optimizer(target).optimize(&model);
        let (result, report) = optimized.map_err(self.options.blame())?;
        // A file also has the nodes that compute sizes, which a graph leaves to the writer.
        let written = if is_onnx {
            &result.through_onnx().map_err(self.options.blame())?
        } else {
            &result
        };

        let mut comparison = None;
        if self.check {
            progress.set_message("checking");
            let found = checker.compare(&model, written);
            let found = found.map_err(self.options.blame())?;
            if let Some(difference) = found.difference {
                let message = format!("the models differ, so nothing was written: {difference}");
                return Err(message.into());
            }
            comparison = Some(found);
        }

        let mut halved = None;
        if self.options.precision == Precision::F16 {
            progress.set_message("converting to f16");
            let inputs = match self.inputs.is_empty() {
                true => Vec::new(),
                false => inputs::read_files(&self.inputs, &model)?,
            };
            halved = Some(written.to_f16(&inputs).map_err(self.options.blame())?);
        }
        let written = halved.as_ref().map_or(written, |halved| &halved.graph);

        progress.set_message("writing");
        let saver = Saver::new().external_data(self.save_as_external_data);
        let graph = if self.writes_onnx() && halved.is_none() {
            &result
        } else {
            written
        };
        let saved = saver.write(graph, &self.output)?;
        progress.finish_and_clear();

        if !is_standard_output(&self.output) {
            summarize(out, &model, written, &report)?;
            if let Some(comparison) = &comparison {
                writeln!(out, "checked: {}", verdict(comparison, &model))?;
            }
            for text in [&report.explanation, &report.why_not].into_iter().flatten() {
                writeln!(out, "\n{text}")?;
            }
            out.flush()?;
        }
        let mut notes = comparison.unwrap_or_default().notes;
        notes.extend(self.notes(&model, &result, &report));
        if let Some(halved) = halved {
            notes.extend(halved.notes);
            if self.check {
                notes.push(
                    "the check was of the optimized model, before it was converted to f16".into(),
                );
            }
        }
        notes.extend(saved.notes);
        for message in notes {
            note(message);
        }
        Ok(())
    }

    fn writes_onnx(&self) -> bool {
        has_extension(&self.output, "onnx")
    }

    /// A model may be optimized onto itself, but not onto another file that the command reads.
    fn protect_inputs(&self, model: &Graph) -> Outcome {
        if self.output.is_file() && !is_same_file(&self.output, &self.options.model) {
            protect(&self.options.files()?, &self.output)?;
            protect(self.target.as_slice(), &self.output)?;
            protect(&inputs::paths(&self.inputs, model), &self.output)?;
        }
        Ok(())
    }

    fn checker(&self, model: &Graph) -> Outcome<Checker> {
        if self.inputs.is_empty() {
            return Ok(Checker::new());
        }
        Ok(Checker::new().inputs(inputs::read_files(&self.inputs, model)?))
    }

    fn load(&self) -> Outcome<(Graph, Target)> {
        let usual = if self.writes_onnx() || self.opset.is_some() {
            "onnx"
        } else {
            "cpu"
        };
        let name = self.target.as_deref().unwrap_or(usual.as_ref());
        let (model, target) = self.options.load_for(name)?;
        if self.writes_onnx() && !target.is_onnx() {
            let message = format!(
                "{target} is not written as ONNX, so its output is a `.graph` or `.dot` file"
            );
            return Err(message.into());
        }
        Ok((model, target))
    }

    fn optimizer(&self, mut target: Target) -> Optimizer {
        if let Some(opset) = self.opset {
            target = target.setting("opset", opset);
        }
        target = target.without(&self.without);
        if let Some(ops) = &self.only {
            target = target.only(ops);
        }
        if self.no_scalars {
            target = target.no_scalars();
        }
        let optimizer = self
            .options
            .optimizer()
            .target(target)
            .exact(self.options.exact)
            .lower_only(self.options.no_optimize)
            .explain(self.explain);
        match &self.why_not {
            Some(rule) => optimizer.why_not(rule),
            None => optimizer,
        }
    }

    /// Where the result is not quite what the options may have led the user to expect.
    fn notes(&self, model: &Graph, result: &Graph, report: &Report) -> Vec<String> {
        let mut notes = Vec::new();
        if report.stop != Stop::Saturated {
            notes.push(format!(
                "the search {}; the result is right, but may not be the cheapest",
                report.stop
            ));
        }
        let opset = result.opset();
        if self.opset.is_some_and(|asked| asked != opset) {
            notes.push(format!(
                "written at opset {opset}, the last at which onnxruntime runs random ops"
            ));
        }
        if self.opset.is_some() && !self.writes_onnx() {
            notes.push(format!(
                "with --opset, `{}` holds the ops of ONNX opset {opset}, not eggshape's kernels",
                self.output.display()
            ));
        }
        let defaults = model.inputs().iter().filter_map(Input::default).count();
        if defaults > 0 {
            notes.push(format!(
                "initializers that are also inputs ({defaults}) can be overridden, so they were not \
                 folded; --freeze-initializers makes them constants"
            ));
        }
        notes
    }
}

/// What a comparison without a difference has shown.
pub fn verdict(comparison: &Comparison, model: &Graph) -> String {
    let runs = comparison.runs;
    match (comparison.compared.len(), model.outputs().len()) {
        (compared, all) if compared == all => format!("both models agree at {runs} sizes"),
        (compared, all) => format!(
            "no difference at {runs} sizes, but the values of only {compared} of {all} outputs were compared"
        ),
    }
}

/// Writes the op counts, the rules and the costs. The Python package prints its reports with this too.
pub fn summarize(out: &mut dyn Write, model: &Graph, result: &Graph, report: &Report) -> Outcome {
    let mut counts: IndexMap<String, [usize; 2]> = IndexMap::new();
    let mut total = [0; 2];
    for (side, graph) in [model, result].into_iter().enumerate() {
        for (op, count) in graph.op_counts() {
            let op = op.trim_start_matches("onnx.");
            counts.entry(op.into()).or_default()[side] += count;
            total[side] += count;
        }
    }
    let rows = counts.into_iter().chain([("total".into(), total)]);
    let rows = rows.map(|(op, [before, after])| [op, before.to_string(), after.to_string()]);
    write_table(out, ["op", ">before", ">after"], rows)?;
    if !report.rules.is_empty() {
        writeln!(out)?;
        let rules = report.rules.iter();
        let rows = rules.map(|(rule, uses)| [rule.clone(), uses.to_string()]);
        write_table(out, ["rule", ">uses"], rows)?;
    }
    if !report.approximations.is_empty() {
        writeln!(out)?;
        let row = |own: &Approximation| {
            [
                own.rule.clone(),
                format!("{:e}", own.bound),
                own.uses.to_string(),
            ]
        };
        write_table(
            out,
            ["approximation", ">within", ">uses"],
            report.approximations.iter().map(row),
        )?;
    }
    let plural = if report.iterations == 1 { "" } else { "s" };
    writeln!(
        out,
        "\n{} after {} iteration{plural}, at {} e-nodes; cost {:.0} -> {:.0}",
        report.stop, report.iterations, report.enodes, report.cost_before, report.cost_after
    )?;
    Ok(())
}
