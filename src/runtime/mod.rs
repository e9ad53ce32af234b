//! Runs a graph on the kernels: planned once from symbolic sizes, then run at any size.
//!
//! The `planner` gives each node a `step` from the table of `kernels`, folding `constants` and packing
//! `weights` on the way. `memory` gives each step a buffer. A run goes through the steps in order
//! (`execute`), each of which sees its operands as strided views (`call`). The table sees a node as a
//! `site`, and says what it will `cost`. `control` runs the plans of bodies, and products skip the
//! `padding` that no output depends on.

mod call;
mod constants;
mod control;
mod cost;
mod execute;
mod kernels;
mod memory;
mod padding;
mod planner;
mod profile;
mod site;
mod step;
#[cfg(test)]
mod tests;
mod user;
mod value;
mod weights;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use cost::Cost;
pub use kernels::KEPT_WHOLE;
pub use padding::zero_padded_outputs;
pub use profile::{Profile, ProfileStep};
pub use site::Site;
pub use user::{UserKernels, UserRoutine};

use crate::error::{Result, ensure, error, join};
use crate::graph::{Graph, Resolver, Signature};
use crate::kernel::{Cpu, Level, close_slab};
use crate::tensor::Tensor;
use control::Bodies;
use execute::{Machine, Workspace};
use memory::Schedule;
use planner::Planner;
use step::Action;

/// How a plan runs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The threads that share the work of one run, the caller's among them.
    pub threads: usize,
    /// Whether to leave out algorithms that round differently from plain sums, such as Winograd's.
    pub exact: bool,
    /// Whether products and convolutions round their operands to `bf16`. See [`has_bf16`].
    pub bf16: bool,
}

/// A graph that is ready to run. Callers on several threads may share it.
pub struct Plan {
    signature: Signature,
    schedule: Schedule,
    /// The plans of bodies share that of their model.
    machine: Arc<Machine>,
    /// The memory of past runs. Each caller takes one, so there are as many as ever ran at once.
    idle: Mutex<Vec<Workspace>>,
}

impl Plan {
    /// Plans `graph`, which may be dropped afterwards. `resolver` runs its foreign ops.
    pub fn new(graph: &Graph, settings: Settings, resolver: Arc<Resolver>) -> Result<Self> {
        Self::with_kernels(graph, settings, resolver, None)
    }

    /// As [`Self::new`], where the user's `kernels` go before those of the table.
    pub fn with_kernels(
        graph: &Graph,
        settings: Settings,
        resolver: Arc<Resolver>,
        kernels: Option<Arc<UserKernels>>,
    ) -> Result<Self> {
        let machine = Arc::new(Machine {
            cpu: Cpu::new(level()?, settings.threads),
            bf16: settings.bf16,
            resolver,
            kernels,
            weights: Default::default(),
        });
        let plan = Self::on(&machine, graph, settings.exact);
        machine.weights.clear();
        close_slab();
        plan
    }

    /// Plans a model, or a body of it.
    fn on(machine: &Arc<Machine>, graph: &Graph, exact: bool) -> Result<Self> {
        let signature = graph.signature();
        let mut cover = Planner::new(graph, machine, &signature, exact).cover()?;
        for (id, step) in &mut cover.steps {
            let node = graph.node(*id);
            if let Some(control) = node.op.as_control() {
                let bodies = Bodies::plan(control, &node.args, machine, exact);
                step.action = Action::Control(bodies.into());
            }
        }
        Ok(Self {
            signature,
            schedule: Schedule::new(graph, cover),
            machine: machine.clone(),
            idle: Mutex::default(),
        })
    }

    /// The inputs, and the checks that every run makes of them.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The outputs, from one tensor for each input.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, None)
    }

    /// Runs several times, and reports what each step took.
    pub fn profile(&self, inputs: &[Tensor]) -> Result<Profile> {
        Profile::measure(|rows| self.run_observed(inputs, Some(rows)).map(drop))
    }

    fn run_observed(
        &self,
        inputs: &[Tensor],
        rows: Option<&mut Vec<profile::Row>>,
    ) -> Result<Vec<Tensor>> {
        let (given, wanted) = (inputs.len(), self.signature.inputs.len());
        ensure!(
            given == wanted,
            Input,
            "the model takes {wanted} inputs, not {given}"
        );
        let sizes = self.signature.bind(inputs)?;
        let kept = lock(&self.idle).pop();
        let mut workspace = kept.unwrap_or_else(|| Workspace::new(&self.schedule));
        let outputs = workspace.run(self, inputs, sizes, rows)?;
        lock(&self.idle).push(workspace);
        Ok(outputs)
    }
}

/// The instruction set to run on: the best that the CPU has, unless `EGGSHAPE_ISA` names a lower one.
fn level() -> Result<Level> {
    let cap = std::env::var("EGGSHAPE_ISA").unwrap_or_default();
    if cap.is_empty() {
        return Ok(Level::best());
    }
    Level::best_up_to(&cap).ok_or_else(|| {
        let known = join(Level::CAPS, ", ");
        error!(
            Input,
            "EGGSHAPE_ISA is `{cap}`, but must be one of: {known}"
        )
    })
}

/// Whether kernels can use instructions that multiply `bf16`s.
pub fn has_bf16() -> bool {
    level().is_ok_and(crate::kernel::narrow_conv::has_bf16)
}

/// Our locks guard only lists of spare memory, which a panic cannot leave in a bad state.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
