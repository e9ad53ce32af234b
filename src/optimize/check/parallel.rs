//! Works on many forms at once, and gives the results in their order.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

/// As much as a main thread has. Terms are walked by recursion.
const STACK_BYTES: usize = 8 << 20;

/// `work` on each of `items`, on a thread for each core. They stop soon after the iterator is dropped.
pub fn map<T: Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(&T) -> R + Clone + Send + 'static,
) -> impl Iterator<Item = R> {
    let mut jobs = Vec::new();
    let mut results: Vec<Receiver<R>> = Vec::new();
    for item in items {
        let (sender, receiver) = mpsc::channel();
        jobs.push((item, sender));
        results.push(receiver);
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let jobs = Arc::new(Mutex::new(jobs.into_iter()));
    for _ in 0..cores.min(results.len()) {
        let jobs = jobs.clone();
        let work = work.clone();
        let next = move || jobs.lock().ok()?.next();
        let worker = move || {
            while let Some((item, sender)) = next() {
                if sender.send(work(&item)).is_err() {
                    break;
                }
            }
        };
        let started = thread::Builder::new().stack_size(STACK_BYTES).spawn(worker);
        started.expect("the system starts a thread");
    }
    let received = |result: Receiver<R>| result.recv().expect("the check of a form does not panic");
    results.into_iter().map(received)
}
