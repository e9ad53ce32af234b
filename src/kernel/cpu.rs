//! What a kernel runs on, and the safe ways to split its output among threads.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::LazyLock;

use super::{Level, MatrixMut, pool};

/// The least work worth handing to another core, in elements read or written by a simple loop:
/// a few microseconds.
const MIN_TASK_WORK: usize = 8192;

/// Tasks per thread, so that a thread that is held up delays the loop by little.
const TASKS_PER_THREAD: usize = 4;

/// The size of one core's second-level cache, or a common one where the CPU does not tell.
pub fn l2_cache_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has this instruction and this leaf.
        let kibibytes = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) }.ecx as usize >> 16;
        #[cfg(not(target_arch = "x86_64"))]
        let kibibytes = 512;
        kibibytes.clamp(256, 2048) << 10
    });
    *BYTES
}

/// An instruction set and the threads to use it on.
pub struct Cpu {
    level: Level,
    threads: usize,
}

impl Cpu {
    /// The caller of a kernel is one of the `threads`; the others come from the process's pool.
    pub fn new(level: Level, threads: usize) -> Self {
        Self {
            level,
            threads: threads.max(1),
        }
    }

    /// The same instruction set on the calling thread only, for kernels called inside a task.
    pub fn alone(&self) -> Self {
        Self::new(self.level, 1)
    }

    /// The instruction set.
    pub fn level(&self) -> Level {
        self.level
    }

    /// How many threads share a loop.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many of `items` to give each task, when each costs as much as `work` elements of a
    /// simple loop. At least 1, and all of them if threads would not pay.
    pub fn grain(&self, items: usize, work: usize) -> usize {
        let threads = self.threads();
        let affordable = items.saturating_mul(work) / MIN_TASK_WORK;
        let tasks = match threads {
            1 => 1,
            _ if affordable < threads => affordable.max(1),
            _ => (affordable / threads).min(TASKS_PER_THREAD) * threads,
        };
        let size = items.div_ceil(tasks).max(1);
        if tasks > 1 {
            self.balanced((1, items), size)
        } else {
            size
        }
    }

    /// The size of task, `size` or a little less, with which the threads finish `lines` lines of
    /// `items` each soonest. Two threads are done with 36 items sooner in threes than in fives.
    pub fn balanced(&self, (lines, items): (usize, usize), size: usize) -> usize {
        let finish = |&size: &usize| (lines * items.div_ceil(size)).div_ceil(self.threads()) * size;
        (size.div_ceil(2)..=size)
            .rev()
            .take(TASKS_PER_THREAD)
            .min_by_key(finish)
            .unwrap_or(size)
    }

    /// Calls `body` once with each number below `tasks`, in parallel.
    pub fn run(&self, tasks: usize, body: &(dyn Fn(usize) + Sync)) {
        pool::run(self.threads, tasks, body);
    }

    /// Cuts `out` into chunks of `size`, the last maybe shorter, and calls `body` with the offset
    /// of each and the chunk, in parallel.
    pub fn chunks<T: Send>(
        &self,
        out: &mut [T],
        size: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let len = out.len();
        let size = size.max(1);
        let out = Disjoint::new(out);
        self.run(len.div_ceil(size), &|task| {
            let start = task * size;
            // SAFETY: each task runs once, and the chunks of two tasks do not overlap.
            body(start, unsafe { out.slice(start..len.min(start + size)) });
        });
    }

    /// Cuts `out` into tiles of at most `rows` by `columns`, and calls `body` with the first row
    /// and column of each and the tile, in parallel.
    pub fn tiles(
        &self,
        out: MatrixMut,
        (rows, columns): (usize, usize),
        body: impl Fn(usize, usize, MatrixMut) + Sync,
    ) {
        let rows = rows.max(1);
        let columns = columns.max(1);
        let across = out.columns().div_ceil(columns);
        self.run(out.rows().div_ceil(rows) * across, &|task| {
            let row = task / across * rows;
            let column = task % across * columns;
            let row_range = row..out.rows().min(row + rows);
            let column_range = column..out.columns().min(column + columns);
            // SAFETY: each task runs once, and the tiles of two tasks do not overlap.
            body(row, column, unsafe { out.alias(row_range, column_range) });
        });
    }
}

/// A slice that tasks write in patterns that [`Cpu::chunks`] and [`Cpu::tiles`] cannot describe.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it only lets threads take parts of a `&mut [T]`, which is `Send`.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Borrows `values` for the tasks.
    pub fn new(values: &'a mut [T]) -> Self {
        Self {
            start: values.as_mut_ptr(),
            len: values.len(),
            borrow: PhantomData,
        }
    }

    /// Where element `at` lies, whether or not there is one.
    #[inline(always)]
    pub fn address(&self, at: usize) -> *mut T {
        self.start.wrapping_add(at)
    }

    /// The elements in `range`, which is checked against the bounds.
    ///
    /// # Safety
    /// No two slices that are alive at once may overlap.
    #[inline(always)]
    pub unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
