//! Stops long work when its caller asks.
//!
//! The question belongs to the thread, not to a model or an optimizer, so that it reaches nested
//! work, such as the body of a loop, and so that threads which share a model stop separately.

use std::cell::Cell;

use crate::error::{Result, error};

#[derive(Default)]
enum State {
    #[default]
    Uncancellable,
    Asking(Box<dyn FnMut() -> bool>),
    Cancelled,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Uncancellable) };
}

/// Puts back the state of the enclosing call, even after a panic.
struct Restore(State);

impl Drop for Restore {
    fn drop(&mut self) {
        STATE.set(std::mem::take(&mut self.0));
    }
}

/// Does `work`, in which optimizations and runs on this thread ask `should_stop` between their
/// steps. Once it says so they end, and the result is an error of the kind
/// [`Cancelled`](crate::ErrorKind::Cancelled). A model whose run was cancelled can run again.
///
/// `should_stop` is called often, so it must be cheap. A kernel that has started runs to its end.
/// Where calls nest, only the innermost is asked.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// let graph = eggshape::Graph::parse("(graph 1) (input x f32 N) (let y (exp x)) (output y)")?;
/// let stop = Arc::new(AtomicBool::new(false)); // for another thread to set
/// let model = eggshape::cancellable(move || stop.load(Ordering::Relaxed), || graph.compile())?;
/// # Ok::<(), eggshape::Error>(())
/// ```
pub fn cancellable<T>(
    should_stop: impl FnMut() -> bool + 'static,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let _enclosing = Restore(STATE.replace(State::Asking(Box::new(should_stop))));
    let result = work();
    // Work that was cut short may have ended in another error, or in a poorer result.
    match STATE.take() {
        State::Cancelled => Err(cancelled()),
        _ => result,
    }
}

/// Whether the caller wants the work to stop. Once true, it stays true until [`cancellable`] ends.
pub fn requested() -> bool {
    // The state is taken out meanwhile, since `should_stop` may itself use this crate.
    let mut state = STATE.take();
    if let State::Asking(should_stop) = &mut state
        && should_stop()
    {
        state = State::Cancelled;
    }
    let is_cancelled = matches!(state, State::Cancelled);
    STATE.set(state);
    is_cancelled
}

/// An error if the caller wants the work to stop. It must not be cached as the work's result.
pub fn check() -> Result<()> {
    if requested() {
        return Err(cancelled());
    }
    Ok(())
}

fn cancelled() -> crate::Error {
    error!(Cancelled, "the work was cancelled")
}
