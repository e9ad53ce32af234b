//! Calls into eggshape as Python expects: without the GIL, open to Ctrl-C, and failing by exception.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use eggshape::ErrorKind;
use pyo3::prelude::*;

/// How long work goes on between two looks at Python's signals. Each look takes the GIL, for which
/// it may wait 5 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An exception of the class `class` in `eggshape.errors`.
pub fn exception(py: Python, class: &str, message: impl ToString) -> PyErr {
    let made = py
        .import("eggshape.errors")
        .and_then(|errors| errors.call_method1(class, (message.to_string(),)));
    match made {
        Ok(exception) => PyErr::from_value(exception),
        Err(failure) => failure,
    }
}

pub fn to_exception(py: Python, error: eggshape::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Io => "FileError",
        ErrorKind::Model => "ModelError",
        ErrorKind::Rules | ErrorKind::Contradiction => "RulesError",
        ErrorKind::Unsupported | ErrorKind::Target | ErrorKind::Limit => "UnsupportedError",
        ErrorKind::Input => "InputError",
        ErrorKind::Run | ErrorKind::Cancelled => "RunError",
        _ => "Error",
    };
    exception(py, class, error)
}

/// Does `work` without the GIL. What a signal handler raises meanwhile stops it, and is passed on.
pub fn perform<T: Send>(
    py: Python,
    work: impl FnOnce() -> eggshape::Result<T> + Send,
) -> PyResult<T> {
    perform_with(py, None, work)
}

/// As [`perform`], but the work also stops once `run_options.terminate` is true.
pub fn perform_with<T: Send>(
    py: Python,
    run_options: Option<Py<PyAny>>,
    work: impl FnOnce() -> eggshape::Result<T> + Send,
) -> PyResult<T> {
    let (outcome, raised) = py.detach(|| {
        let raised = Rc::new(Cell::new(None));
        let mut watch = Watch {
            next_poll: Some(Instant::now() + POLL_INTERVAL),
            run_options,
            raised: Rc::clone(&raised),
        };
        let watched = || eggshape::cancellable(move || watch.should_stop(), work);
        let outcome = catch_unwind(AssertUnwindSafe(watched));
        (outcome, raised.take())
    });
    if let Some(exception) = raised {
        return Err(exception);
    }
    match outcome {
        Ok(result) => result.map_err(|error| to_exception(py, error)),
        Err(panic) => {
            let message = format!("a bug in eggshape: {}", panic_message(&*panic));
            Err(exception(py, "Error", message))
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(message) => message,
        None => panic.downcast_ref::<&str>().unwrap_or(&"no message"),
    }
}

/// Looks, now and then, whether Python wants the work to stop.
struct Watch {
    /// `None` once it is known that nothing can stop the work.
    next_poll: Option<Instant>,
    run_options: Option<Py<PyAny>>,
    raised: Rc<Cell<Option<PyErr>>>,
}

impl Watch {
    fn should_stop(&mut self) -> bool {
        if self.next_poll.is_none_or(|due| Instant::now() < due) {
            return false;
        }
        match Python::attach(|py| self.poll(py)) {
            Ok(stop) => stop,
            Err(exception) => {
                self.raised.set(Some(exception));
                true
            }
        }
    }

    fn poll(&mut self, py: Python) -> PyResult<bool> {
        py.check_signals()?;
        self.next_poll = Some(Instant::now() + POLL_INTERVAL);
        if let Some(options) = &self.run_options {
            return options.bind(py).getattr("terminate")?.is_truthy();
        }
        // Python handles signals on its main thread only.
        let threading = py.import("threading")?;
        let main_thread = threading.call_method0("main_thread")?.getattr("ident")?;
        if main_thread.ne(threading.call_method0("get_ident")?)? {
            self.next_poll = None;
        }
        Ok(false)
    }
}
