//! The fork-join thread pool of the process, for loops that last microseconds.
//!
//! The caller of a loop offers it to idle workers, works on it too, and withdraws the offers that
//! were not taken up in time. So it never waits for a worker to wake, and loops of several callers
//! run side by side. Each thread starts on its own share of the tasks, so that successive loops over
//! the same rows find them in the same core's cache, and then helps with the other shares.
//!
//! Workers start when they are first needed, spin briefly between loops, and then sleep. They last as
//! long as the process. The child of a `fork` has none of them, so it starts a pool of its own.

use std::any::Any;
use std::cell::Cell;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// How long a worker waits for the next loop before it sleeps. Waking takes tens of microseconds,
/// so this outlasts the serial steps between two loops of a model.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// Spins between two looks at the clock.
const SPINS_PER_LOOK: usize = 128;

/// How long a caller waits for a worker's last task before it takes that worker to have lost its core,
/// and offers its own. Any other program may accept that offer too, and keep the core for milliseconds.
const PATIENCE: Duration = Duration::from_millis(1);

/// A loop on up to this many threads allocates nothing.
const INLINE_THREADS: usize = 16;

thread_local! {
    /// Whether this thread is within a parallel loop, whose caller already has the threads it asked for.
    static IN_LOOP: Cell<bool> = const { Cell::new(false) };
}

/// Calls `body` once with each number below `tasks`, on up to `threads` threads, the caller's among
/// them. A loop within a task runs on that task's thread. A panic in a task resumes here.
pub fn run(threads: usize, tasks: usize, body: &(dyn Fn(usize) + Sync)) {
    let shares = threads.min(tasks);
    if shares < 2 || IN_LOOP.get() {
        for task in 0..tasks {
            body(task);
        }
        return;
    }
    let job = Job {
        tasks,
        body,
        claimed: (0..shares).map(|_| Padded::default()).collect(),
        panic: Mutex::new(None),
    };
    let helpers = Pool::current().recruit(&job);
    job.work(0);
    drop(helpers);
    if let Ok(Some(payload)) = job.panic.into_inner() {
        resume_unwind(payload);
    }
}

/// Keeps a value that threads write off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// One loop. It lives on its caller's stack.
struct Job<'a> {
    tasks: usize,
    body: &'a (dyn Fn(usize) + Sync),
    /// For each thread's share, how many of its tasks have been claimed.
    claimed: SmallVec<[Padded<AtomicUsize>; INLINE_THREADS]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs tasks until none is left, starting with share `home`.
    fn work(&self, home: usize) {
        let shares = self.claimed.len();
        let drain = || {
            for share in (home..shares).chain(0..home) {
                let start = (self.tasks * share).div_ceil(shares);
                let end = (self.tasks * (share + 1)).div_ceil(shares);
                loop {
                    let task = start + self.claimed[share].0.fetch_add(1, Relaxed);
                    if task >= end {
                        break;
                    }
                    (self.body)(task);
                }
            }
        };
        IN_LOOP.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(drain));
        IN_LOOP.set(false);
        if let Err(payload) = outcome
            && let Ok(mut slot) = self.panic.lock()
        {
            *slot = Some(payload);
        }
    }
}

/// What a worker and the caller that has recruited it tell each other.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    /// Set by the one caller that may use the other fields.
    recruited: AtomicBool,
    /// The share of the job to start on.
    home: AtomicUsize,
    /// A job that has not been taken. Whoever swaps it out decides: the worker takes the job, or the
    /// caller withdraws it.
    offer: AtomicPtr<Job<'static>>,
    /// Set by the worker once it no longer refers to the job that it took.
    finished: AtomicBool,
}

impl Mailbox {
    /// The life of a worker.
    fn serve(&self, has_own_core: bool) -> ! {
        loop {
            self.wait_for_offer(has_own_core);
            // SAFETY: `Helpers` borrows the job, and waits for `finished` unless it withdrew the offer.
            if let Some(job) = unsafe { self.offer.swap(null_mut(), Acquire).as_ref() } {
                job.work(self.home.load(Relaxed));
                self.finished.store(true, Release);
            }
        }
    }

    /// Returns when there may be an offer. After a sleep it returns even if the offer has been
    /// withdrawn, so that the worker is spinning when the next one comes.
    fn wait_for_offer(&self, has_own_core: bool) {
        let start = Instant::now();
        while start.elapsed() < SPIN_TIME {
            for _ in 0..SPINS_PER_LOOK {
                if !self.offer.load(Relaxed).is_null() {
                    return;
                }
                std::hint::spin_loop();
            }
            if !has_own_core {
                thread::yield_now();
            }
        }
        thread::park();
    }

    /// Withdraws the offer, or waits until the worker is done with it.
    fn dismiss(&self) {
        if self.offer.swap(null_mut(), Relaxed).is_null() {
            let mut spins = 0;
            let mut start = None;
            while !self.finished.load(Acquire) {
                spins += 1;
                if spins % SPINS_PER_LOOK == 0
                    && start.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                {
                    thread::yield_now();
                } else {
                    std::hint::spin_loop();
                }
            }
            self.finished.store(false, Relaxed);
        }
        self.recruited.store(false, Release);
    }
}

/// A link in the list of workers, which only grows. It holds `None` if the system refused a thread.
type Link = OnceLock<Option<Box<Worker>>>;

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: Thread,
    next: Link,
}

impl Worker {
    fn start(number: usize, has_own_core: bool) -> Option<Box<Self>> {
        let mailbox = Arc::new(Mailbox::default());
        let own = Arc::clone(&mailbox);
        let builder = thread::Builder::new().name(format!("eggshape-{number}"));
        let handle = builder.spawn(move || own.serve(has_own_core)).ok()?;
        Some(Box::new(Self {
            mailbox,
            thread: handle.thread().clone(),
            next: Link::new(),
        }))
    }
}

/// The workers that were offered a job. Once this is dropped, none of them refers to it.
struct Helpers<'job>(SmallVec<[&'job Mailbox; INLINE_THREADS]>);

impl Drop for Helpers<'_> {
    fn drop(&mut self) {
        for mailbox in &self.0 {
            mailbox.dismiss();
        }
    }
}

struct Pool {
    first: Link,
    cores: usize,
}

/// Null, or a leaked pool whose workers belong to this process.
static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

impl Pool {
    /// Takes no lock, since a `fork` could leave one locked for ever.
    fn current() -> &'static Self {
        loop {
            // SAFETY: only leaked pools are stored.
            if let Some(pool) = unsafe { CURRENT.load(Acquire).as_ref() } {
                return pool;
            }
            forget_pool_after_fork();
            let pool = Box::leak(Box::new(Self {
                first: Link::new(),
                cores: thread::available_parallelism().map_or(1, NonZero::get),
            }));
            // A thread that loses the race leaks a few words, and uses the winner's pool.
            let _ = CURRENT.compare_exchange(null_mut(), pool, AcqRel, Acquire);
        }
    }

    /// Offers each share of `job` but the first to an idle worker, as far as there are any.
    fn recruit<'job>(&'static self, job: &'job Job) -> Helpers<'job> {
        let shares = job.claimed.len();
        let mut helpers = Helpers(SmallVec::new());
        let mut link = &self.first;
        // Callers that run at once get more workers than each asks for, until the cores are full.
        for number in 1..shares.max(self.cores) {
            let Some(worker) = link.get_or_init(|| Worker::start(number, number < self.cores))
            else {
                break;
            };
            link = &worker.next;
            let mailbox = &*worker.mailbox;
            if mailbox.recruited.swap(true, Acquire) {
                continue;
            }
            helpers.0.push(mailbox);
            mailbox.home.store(helpers.0.len(), Relaxed);
            let offer = std::ptr::from_ref(job).cast_mut().cast();
            mailbox.offer.store(offer, Release);
            worker.thread.unpark();
            if helpers.0.len() == shares - 1 {
                break;
            }
        }
        helpers
    }
}

#[cfg(unix)]
fn forget_pool_after_fork() {
    extern "C" fn forget() {
        CURRENT.store(null_mut(), Relaxed);
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        // Should this fail, a child still gets right results: it withdraws every offer.
        // SAFETY: the handler only stores to an atomic, which a new child may do.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    }
}

#[cfg(not(unix))]
fn forget_pool_after_fork() {}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn assert_runs_each_once(threads: usize, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        run(threads, tasks, &|task| {
            runs[task].fetch_add(1, Relaxed);
        });
        let each_once = runs.iter().all(|count| count.load(Relaxed) == 1);
        assert!(each_once, "{tasks} tasks on {threads} threads");
    }

    #[test]
    fn callers_on_several_threads_share_the_pool() {
        thread::scope(|scope| {
            for threads in [2, 3, 3, INLINE_THREADS + 1] {
                scope.spawn(move || {
                    for tasks in 0..200 {
                        assert_runs_each_once(threads, tasks);
                    }
                });
            }
        });
    }

    #[test]
    fn nested_loops_stay_within_the_threads_that_were_asked_for() {
        assert_runs_each_once(4, 4);
        let seen = Mutex::new(HashSet::new());
        run(2, 50, &|_| {
            assert_runs_each_once(2, 7);
            run(2, 50, &|_| {
                seen.lock().unwrap().insert(thread::current().id());
                thread::yield_now();
            });
        });
        assert!(seen.into_inner().unwrap().len() <= 2);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        for failing in 0..6 {
            let fail = || run(3, 6, &|task| assert_ne!(task, failing));
            assert!(catch_unwind(fail).is_err());
            assert_runs_each_once(3, 6);
        }
    }
}
