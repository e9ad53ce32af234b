//! A fork-join thread pool for loops that last microseconds.
//!
//! Each thread starts on its own share of the tasks, so that successive loops over the same rows
//! find them in the same core's cache, and then helps with the other shares. Workers spin briefly
//! between loops and then sleep. The pool serves one loop at a time: a caller that finds it taken,
//! by another thread or by an enclosing loop, runs its tasks itself.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a worker waits for the next loop before it sleeps. Waking takes tens of microseconds,
/// so this outlasts the serial steps between two loops of a model.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// Spins between two looks at the clock, or two offers of the core to another thread.
const SPINS_PER_YIELD: usize = 128;

/// Keeps a value that threads write off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// One loop. It lives on its caller's stack.
struct Job<'a> {
    tasks: usize,
    body: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct Shared {
    taken: AtomicBool,
    stopping: AtomicBool,
    job: AtomicPtr<Job<'static>>,
    /// Counts loops, so that workers notice a new one.
    epoch: AtomicUsize,
    /// Workers that may hold a reference to `job`.
    visitors: Padded<AtomicUsize>,
    /// For each thread's share, how many of its tasks have been claimed.
    claimed: Vec<Padded<AtomicUsize>>,
}

impl Shared {
    /// Runs tasks until none is left, starting with share `home`.
    fn work(&self, job: &Job, home: usize) {
        let shares = self.claimed.len();
        let drain = || {
            for share in (home..shares).chain(0..home) {
                let start = (job.tasks * share).div_ceil(shares);
                let end = (job.tasks * (share + 1)).div_ceil(shares);
                loop {
                    let task = start + self.claimed[share].0.fetch_add(1, Relaxed);
                    if task >= end {
                        break;
                    }
                    (job.body)(task);
                }
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(drain))
            && let Ok(mut slot) = job.panic.lock()
        {
            *slot = Some(payload);
        }
    }

    /// Waits for an epoch other than `seen`, and returns it.
    fn next_epoch(&self, seen: usize) -> usize {
        let start = Instant::now();
        loop {
            for _ in 0..SPINS_PER_YIELD {
                let epoch = self.epoch.load(Acquire);
                if epoch != seen {
                    return epoch;
                }
                std::hint::spin_loop();
            }
            if start.elapsed() < SPIN_TIME {
                thread::yield_now()
            } else {
                thread::park()
            }
        }
    }

    fn serve(&self, home: usize) {
        let mut seen = 0;
        loop {
            seen = self.next_epoch(seen);
            if self.stopping.load(Acquire) {
                return;
            }
            self.visitors.0.fetch_add(1, SeqCst);
            // SAFETY: `Pool::run` clears the pointer and then waits until there is no visitor, so
            // a job that a visitor sees outlives the visit.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                self.work(job, home);
            }
            self.visitors.0.fetch_sub(1, Release);
        }
    }
}

/// Worker threads that help whoever calls [`Pool::run`].
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// A pool of `threads` threads, the caller among them, or as many as the system grants.
    pub fn new(threads: usize) -> Self {
        let claimed = (0..threads.max(1)).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared {
            claimed,
            ..Shared::default()
        });
        let spawn = |home| {
            let shared = Arc::clone(&shared);
            let builder = thread::Builder::new().name(format!("eggshape-{home}"));
            builder.spawn(move || shared.serve(home)).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        Self { shared, workers }
    }

    /// The workers and the caller.
    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `body` once with each number below `tasks`. A panic in a task resumes here.
    pub fn run(&self, tasks: usize, body: &(dyn Fn(usize) + Sync)) {
        let shared = &*self.shared;
        if tasks < 2 || shared.taken.swap(true, Acquire) {
            return (0..tasks).for_each(body);
        }
        let job = Job {
            tasks,
            body,
            panic: Mutex::new(None),
        };
        for claimed in &shared.claimed {
            claimed.0.store(0, Relaxed);
        }
        shared.job.store((&raw const job).cast_mut().cast(), SeqCst);
        self.wake();
        shared.work(&job, 0);
        shared.job.store(std::ptr::null_mut(), SeqCst);
        let mut spins = 0;
        while shared.visitors.0.load(SeqCst) != 0 {
            spins += 1;
            if spins % SPINS_PER_YIELD == 0 {
                thread::yield_now()
            } else {
                std::hint::spin_loop()
            }
        }
        shared.taken.store(false, Release);
        if let Ok(Some(payload)) = job.panic.into_inner() {
            resume_unwind(payload);
        }
    }

    fn wake(&self) {
        self.shared.epoch.fetch_add(1, Release);
        for worker in &self.workers {
            worker.thread().unpark();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        self.wake();
        for worker in self.workers.drain(..) {
            // Workers catch the panics of their tasks, so there is no error to pass on.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_runs_each_once(pool: &Pool, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task| {
            runs[task].fetch_add(1, Relaxed);
        });
        assert!(
            runs.iter().all(|count| count.load(Relaxed) == 1),
            "{tasks} tasks"
        );
    }

    #[test]
    fn callers_on_several_threads_share_a_pool() {
        let pool = Pool::new(3);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..200).for_each(|tasks| assert_runs_each_once(&pool, tasks)));
            }
        });
    }

    #[test]
    fn loops_nest() {
        let pool = Pool::new(2);
        pool.run(5, &|_| assert_runs_each_once(&pool, 7));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let pool = Pool::new(3);
        for failing in 0..6 {
            let run = || pool.run(6, &|task| assert_ne!(task, failing));
            assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
            assert_runs_each_once(&pool, 6);
        }
    }
}
