//! Where the time of a run goes.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::call::Call;
use super::step::{Action, Step};
use super::value::{Storage, Value};
use crate::dim::show_shape;
use crate::error::Result;

/// Runs are repeated for this long, and at least [`MIN_RUNS`] times.
const DURATION: Duration = Duration::from_millis(300);
const MIN_RUNS: usize = 3;

/// The name of every step that only changed a layout. They are shown only in their total.
const VIEW: &str = "view";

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
    /// The seconds that the `cpu` target pays for the step, at the sizes of this run.
    pub(super) predicted: f64,
    flops: f64,
    bytes: f64,
}

/// One step of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileStep {
    /// What it does, such as `matmul+bias+gelu`. A step that only changes a layout is a `view`.
    pub name: String,
    /// The model's name for its node, or for the nearest one that reads it.
    pub node: Option<String>,
    /// The dtype and the shape of its result, as in `f32[2, 96]`.
    pub result: String,
    /// Its best time.
    pub time: Duration,
    /// What the `cpu` target expects it to take.
    pub predicted: Duration,
    /// The multiplications and additions of its products.
    pub flops: f64,
    /// How many bytes it reads and writes.
    pub bytes: f64,
}

/// The name of a step, and that of its node.
type Key = (String, Option<Arc<str>>);

impl Row {
    pub(super) fn new(step: &Step, time: Duration, call: &Call, result: &Value) -> Self {
        let size = |value: &Value| value.layout.count() as f64 * value.dtype.size() as f64;
        let read: f64 = call.operands.iter().map(|one| size(one.value)).sum();
        let traffic = read + size(result);
        let (name, bytes) = match &step.action {
            Action::Run(_) | Action::Search(_) => (step.name.clone(), traffic),
            Action::Pick(_) => (VIEW.into(), 0.0),
            // A foreign call draws random numbers, or is compiled once its operands are there.
            Action::Plain(node) if node.op.is_call() => (step.name.clone(), 0.0),
            Action::Plain(_) => (format!("{} (plain)", step.name), traffic),
            Action::Control(_) => (step.name.clone(), 0.0),
            Action::View(_) if buffer(result) == buffer(call.operands[0].value) => {
                (VIEW.into(), 0.0)
            }
            Action::View(_) => (format!("{} (copy)", step.name), traffic),
        };
        let cost = step.cost(&|dim| dim.at(call.sizes).unwrap_or(0) as f64);
        Self {
            name,
            detail: format!("{}{}", result.dtype, show_shape(call.shape)),
            source: step.source.clone(),
            seconds: time.as_secs_f64(),
            predicted: 1e-9 * cost.nanoseconds,
            flops: cost.flops,
            bytes,
        }
    }

    /// The time that `rows` took together.
    pub(super) fn time(rows: &[Self]) -> Duration {
        Duration::from_secs_f64(rows.iter().map(|row| row.seconds).sum::<f64>().max(0.0))
    }

    /// Adds the rows of one run of the body called `body` to `totals`, those of its earlier runs.
    pub(super) fn include(totals: &mut IndexMap<(Key, usize), Self>, rows: Vec<Self>, body: &str) {
        // A step is known by its name and its node, and by how many like it came before in this run.
        let mut seen: IndexMap<Key, usize> = IndexMap::new();
        for mut row in rows {
            let source = row.source.as_deref().unwrap_or_default();
            row.source = Some(format!("{body}: {source}").into());
            let key = (row.name.clone(), row.source.clone());
            let earlier = seen.entry(key.clone()).or_default();
            totals
                .entry((key, *earlier))
                .and_modify(|total| total.add(&row))
                .or_insert(row);
            *earlier += 1;
        }
    }

    fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.predicted += other.predicted;
        self.flops += other.flops;
        self.bytes += other.bytes;
    }

    /// The rate of a product's arithmetic, or else of the step's reads and writes.
    fn rate(&self) -> String {
        if self.flops > 0.0 {
            format!("{:.1} GFLOP/s", self.flops / self.seconds / 1e9)
        } else if self.bytes > 0.0 {
            format!("{:.1} GB/s   ", self.bytes / self.seconds / 1e9)
        } else {
            String::new()
        }
    }
}

fn buffer(value: &Value) -> Option<usize> {
    match value.storage {
        Storage::Buffer(index) => Some(index),
        _ => None,
    }
}

impl Profile {
    /// Its steps, in the order in which they ran.
    pub fn steps(&self) -> Vec<ProfileStep> {
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let step = |row: &Row| ProfileStep {
            name: row.name.clone(),
            node: row.source.as_deref().map(String::from),
            result: row.detail.clone(),
            time: duration(row.seconds),
            predicted: duration(row.predicted),
            flops: row.flops,
            bytes: row.bytes,
        };
        self.rows.iter().map(step).collect()
    }

    pub(super) fn measure(mut run: impl FnMut(&mut Vec<Row>) -> Result<()>) -> Result<Self> {
        let start = Instant::now();
        let mut best = Vec::new();
        run(&mut best)?;
        let mut runs = 1;
        while runs < MIN_RUNS || start.elapsed() < DURATION {
            let mut rows = Vec::new();
            run(&mut rows)?;
            for (best, row) in best.iter_mut().zip(rows) {
                best.seconds = best.seconds.min(row.seconds);
            }
            runs += 1;
        }
        Ok(Self { rows: best })
    }

    /// One row for each name of step, the slowest first.
    fn totals(&self) -> Vec<Row> {
        let mut groups: IndexMap<&str, Vec<&Row>> = IndexMap::new();
        for row in &self.rows {
            groups.entry(&row.name).or_default().push(row);
        }
        let mut totals = Vec::new();
        for (name, rows) in groups {
            let mut total = Row {
                name: name.into(),
                detail: format!("{} in all", rows.len()),
                ..Row::default()
            };
            for row in rows {
                total.add(row);
            }
            totals.push(total);
        }
        totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        totals
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut total = Row::default();
        let mut names = 12;
        let mut details = 12;
        for row in &self.rows {
            total.add(row);
            names = row.name.len().max(names);
            details = row.detail.len().max(details);
        }
        let line = |f: &mut fmt::Formatter<'_>, row: &Row| {
            let text = format!(
                "{:names$}  {:details$} {:10.1} {:10.1} {:5.1}% {:>14}  {}",
                row.name,
                row.detail,
                1e6 * row.seconds,
                1e6 * row.predicted,
                100.0 * row.seconds / total.seconds,
                row.rate(),
                row.source.as_deref().unwrap_or_default()
            );
            writeln!(f, "{}", text.trim_end())
        };
        writeln!(
            f,
            "{:names$}  {:details$} {:>10} {:>10} {:>6} {:>14}  node",
            "step", "result", "µs", "predicted", "share", "rate"
        )?;
        for row in self.rows.iter().filter(|row| row.name != VIEW) {
            line(f, row)?;
        }
        writeln!(f)?;
        for row in &self.totals() {
            line(f, row)?;
        }
        write!(
            f,
            "{:names$}  {:details$} {:10.1} {:10.1}",
            "total",
            "",
            1e6 * total.seconds,
            1e6 * total.predicted
        )
    }
}
