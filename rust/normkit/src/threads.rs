//! The library's own threads, and lending it the program's instead.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use normkit_sys as sys;

use crate::Result;
use crate::error::check;

/// Limits calls that have no [`ThreadPool`] to `count` threads, the caller's among them.
pub fn set_num_threads(count: usize) -> Result {
    check(sys::normkit_set_num_threads(count.try_into().unwrap_or(c_int::MAX)))
}

/// The limit of [`set_num_threads`]. It starts as `NORMKIT_NUM_THREADS`, or else the usable cores.
pub fn num_threads() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    check(unsafe { sys::normkit_get_num_threads(&mut count) })?;
    Ok(count as usize)
}

/// The program's threads, which a call uses in place of normkit's own.
pub trait ThreadPool: Sync {
    /// How many threads can work at once.
    fn threads(&self) -> usize;

    /// Calls `work` on up to `count` threads at once. Each call takes tasks until none is left, and
    /// the calling thread takes what remains, so results are right however often it is called.
    fn run(&self, count: usize, work: &(dyn Fn() + Sync));
}

/// The Rayon pool that the calling thread belongs to, or else the global one.
#[cfg(feature = "rayon")]
#[derive(Clone, Copy, Debug)]
pub struct CurrentRayonPool;

#[cfg(feature = "rayon")]
fn share<'a>(scope: &rayon_core::Scope<'a>, count: usize, work: &'a (dyn Fn() + Sync)) {
    (1..count).for_each(|_| scope.spawn(move |_| work()));
    work();
}

#[cfg(feature = "rayon")]
impl ThreadPool for CurrentRayonPool {
    fn threads(&self) -> usize {
        rayon_core::current_num_threads()
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        rayon_core::in_place_scope(|scope| share(scope, count, work));
    }
}

#[cfg(feature = "rayon")]
impl ThreadPool for rayon_core::ThreadPool {
    fn threads(&self) -> usize {
        self.current_num_threads()
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        self.in_place_scope(|scope| share(scope, count, work));
    }
}

struct Loan<'a> {
    pool: &'a dyn ThreadPool,
    /// A panic can't unwind through the library, so it waits here until the call has ended.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Tasks {
    task: sys::normkit_task,
    argument: *mut c_void,
    count: usize,
    next: AtomicUsize,
}

// SAFETY: the library lets any thread run a task.
unsafe impl Sync for Tasks {}

impl Tasks {
    fn drain(&self) {
        let claim = |next| (next < self.count).then_some(next + 1);
        while let Ok(index) = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) {
            // SAFETY: each index is claimed once, before `parallel_for` returns.
            unsafe { (self.task)(self.argument, index as c_int) };
        }
    }
}

unsafe extern "C" fn parallel_for(
    user: *mut c_void,
    count: c_int,
    task: sys::normkit_task,
    argument: *mut c_void,
) {
    // SAFETY: `with_context` made it, and keeps it for the whole call.
    let loan = unsafe { &*user.cast::<Loan>() };
    let tasks = Tasks { task, argument, count: count as usize, next: AtomicUsize::new(0) };
    let run = AssertUnwindSafe(|| loan.pool.run(tasks.count, &|| tasks.drain()));
    if let Err(panic) = catch_unwind(run) {
        loan.panic.lock().expect("nothing panics with the lock").get_or_insert(panic);
    }
    tasks.drain();
}

/// Gives `call` a context that lends it `pool`.
pub(crate) fn with_context(
    pool: Option<&dyn ThreadPool>,
    call: impl FnOnce(*const sys::normkit_context) -> Result,
) -> Result {
    let Some(pool) = pool else { return call(std::ptr::null()) };
    let loan = Loan { pool, panic: Mutex::new(None) };
    let result = call(&sys::normkit_context {
        struct_size: size_of::<sys::normkit_context>(),
        stream: null_mut(),
        scratch: null_mut(),
        scratch_bytes: 0,
        required_scratch_bytes: null_mut(),
        parallel_for: Some(parallel_for),
        parallel_for_user: (&raw const loan).cast_mut().cast(),
        parallel_for_threads: pool.threads(),
    });
    match loan.panic.into_inner() {
        Ok(Some(panic)) => resume_unwind(panic),
        _ => result,
    }
}
