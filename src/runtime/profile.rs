//! Where the time of a run goes.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::call::Call;
use super::cost;
use super::steps::{Action, Step};
use super::value::{Storage, Value};
use crate::dim::show_shape;
use crate::error::Result;

/// Runs are repeated for this long, and at least [`MIN_RUNS`] times.
const DURATION: Duration = Duration::from_millis(300);
const MIN_RUNS: usize = 3;

/// The steps of a run, each with its best time over several runs. Print it to read it.
#[derive(Clone, Debug)]
pub struct Profile {
    rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    name: String,
    /// The shape of the result, or how many steps the row sums up.
    detail: String,
    source: Option<Arc<str>>,
    seconds: f64,
    /// The seconds that the prices of the `cpu` target come to, at the sizes of this run.
    predicted: f64,
    flops: f64,
    bytes: f64,
}

impl Row {
    pub(super) fn new(step: &Step, time: Duration, call: &Call, result: &Value) -> Self {
        let size = |value: &Value| value.layout.count() as f64 * value.dtype.size() as f64;
        let traffic = size(result)
            + call
                .operands
                .iter()
                .map(|operand| size(operand.value))
                .sum::<f64>();
        let buffer = |value: &Value| {
            if let Storage::Buffer(index) = value.storage {
                Some(index)
            } else {
                None
            }
        };
        let (name, flops, bytes) = match &step.action {
            Action::Kernel(kernel) => (step.name.clone(), kernel.flops(call), traffic),
            Action::Plain(_) => (format!("{} (plain)", step.name), 0.0, traffic),
            Action::View(_) if buffer(result) == buffer(call.operands[0].value) => {
                ("view".into(), 0.0, 0.0)
            }
            Action::View(_) => (format!("{} (copy)", step.name), 0.0, traffic),
        };
        let detail = format!("{}{}", result.dtype, show_shape(call.shape));
        let per_element: f64 = step.name.split('+').filter_map(cost::arithmetic).sum();
        let share = if step.name.starts_with("integer-matmul") {
            cost::BYTE_PRODUCT
        } else {
            1.0
        };
        let work = share * flops + per_element * result.layout.count() as f64;
        let predicted = if bytes == 0.0 {
            0.0
        } else {
            1e-9 * cost::time(work, bytes)
        };
        let (source, seconds) = (step.source.clone(), time.as_secs_f64());
        Self {
            name,
            detail,
            source,
            seconds,
            predicted,
            flops,
            bytes,
        }
    }
}

impl Profile {
    pub(super) fn measure(mut run: impl FnMut(&mut Vec<Row>) -> Result<()>) -> Result<Self> {
        let (mut best, start) = (Vec::new(), Instant::now());
        run(&mut best)?;
        for _ in (1..).take_while(|&runs| runs < MIN_RUNS || start.elapsed() < DURATION) {
            let mut rows = Vec::new();
            run(&mut rows)?;
            best.iter_mut()
                .zip(rows)
                .for_each(|(best, row)| best.seconds = best.seconds.min(row.seconds));
        }
        Ok(Self { rows: best })
    }

    /// One row for each name of step, the slowest first.
    fn totals(&self) -> Vec<Row> {
        let mut totals: IndexMap<&str, (usize, Row)> = IndexMap::new();
        for row in &self.rows {
            let (count, total) = totals.entry(&row.name).or_default();
            *count += 1;
            total.seconds += row.seconds;
            total.predicted += row.predicted;
            total.flops += row.flops;
            total.bytes += row.bytes;
        }
        let named = |(name, (count, total)): (&str, (usize, Row))| Row {
            name: name.into(),
            detail: format!("{count} in all"),
            ..total
        };
        let mut totals: Vec<_> = totals.into_iter().map(named).collect();
        totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        totals
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: f64 = self.rows.iter().map(|row| row.seconds).sum();
        let width = |text: fn(&Row) -> &str| {
            self.rows
                .iter()
                .map(|row| text(row).len())
                .fold(12, usize::max)
        };
        let (names, details) = (width(|row| &row.name), width(|row| &row.detail));
        let line = |f: &mut fmt::Formatter<'_>, row: &Row| {
            let rate = match (row.flops, row.bytes) {
                (0.0, 0.0) => String::new(),
                (0.0, bytes) => format!("{:.1} GB/s   ", bytes / row.seconds / 1e9),
                (flops, _) => format!("{:.1} GFLOP/s", flops / row.seconds / 1e9),
            };
            let Row {
                name,
                detail,
                seconds,
                source,
                ..
            } = row;
            let (time, share, source) = (
                1e6 * seconds,
                100.0 * seconds / total,
                source.as_deref().unwrap_or_default(),
            );
            let times = format!("{time:10.1} {:10.1} {share:5.1}%", 1e6 * row.predicted);
            let text = format!("{name:names$}  {detail:details$} {times} {rate:>14}  {source}");
            writeln!(f, "{}", text.trim_end())
        };
        writeln!(
            f,
            "{:names$}  {:details$} {:>10} {:>10} {:>6} {:>14}  node",
            "step", "result", "µs", "predicted", "share", "rate"
        )?;
        self.rows
            .iter()
            .filter(|row| row.name != "view")
            .try_for_each(|row| line(f, row))?;
        writeln!(f)?;
        self.totals().iter().try_for_each(|row| line(f, row))?;
        let predicted: f64 = self.rows.iter().map(|row| row.predicted).sum();
        write!(
            f,
            "{:names$}  {:details$} {:10.1} {:10.1}",
            "total",
            "",
            1e6 * total,
            1e6 * predicted
        )
    }
}
