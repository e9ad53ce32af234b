//! `eggshape bench`.

use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use super::Outcome;
use super::inputs::Inputs;
use super::options::ModelOptions;

/// Even a slow model is timed this often, so that its median means something.
const MIN_RUNS: usize = 3;

/// Times the runs of a model
#[derive(Args)]
pub struct Bench {
    /// How long to keep running, after one run to warm up
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Prints JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
    /// Also lists each step with its time and its rate
    #[arg(long, conflicts_with = "json")]
    profile: bool,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten, next_help_heading = None)]
    inputs: Inputs,
}

impl Bench {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let (graph, read_ms) = timed(|| self.options.load())?;
        let inputs = self.inputs.read(&graph, &self.options)?;
        let compiler = self.options.compiler()?;
        let (model, compile_ms) =
            timed(|| compiler.compile(&graph)).map_err(self.options.blame())?;
        drop(graph);
        let run = || {
            let inputs = inputs.iter().map(|(name, tensor)| (name, tensor.clone()));
            timed(|| model.run(inputs))
                .map(|(_, ms)| ms)
                .map_err(self.options.blame())
        };
        let first_ms = run()?;
        let start = Instant::now();
        let mut times = Vec::new();
        while times.len() < MIN_RUNS || start.elapsed() < self.seconds {
            times.push(run()?);
        }
        times.sort_by(f64::total_cmp);
        let runs = times.len();
        let load_ms = read_ms + compile_ms;
        let min_ms = times[0];
        let median_ms = times[runs / 2];
        let p90_ms = times[runs * 9 / 10];
        if self.json {
            let report = json!({
                "median_ms": median_ms, "min_ms": min_ms, "p90_ms": p90_ms, "runs": runs,
                "first_ms": first_ms, "load_ms": load_ms,
            });
            writeln!(out, "{report:#}")?;
        } else {
            writeln!(
                out,
                "load    {load_ms:10.3} ms  (read {read_ms:.1}, compile {compile_ms:.1})"
            )?;
            writeln!(out, "first   {first_ms:10.3} ms")?;
            writeln!(
                out,
                "median  {median_ms:10.3} ms  (least {min_ms:.3}, 90% under {p90_ms:.3}, {runs} runs)"
            )?;
        }
        if self.profile {
            writeln!(
                out,
                "\n{}",
                model.profile(inputs).map_err(self.options.blame())?
            )?;
        }
        Ok(())
    }
}

/// The result of `work`, and the milliseconds that it took.
fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let start = Instant::now();
    work().map(|result| (result, 1e3 * start.elapsed().as_secs_f64()))
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds")
}
