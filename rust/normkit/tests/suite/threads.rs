//! A pool that the program lends gives the same bits, however it behaves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::ArrayD;
use normkit::*;

use crate::oracle::*;

/// It claims four threads.
struct Pool<F>(F);

impl<F: Fn(&(dyn Fn() + Sync)) + Sync> ThreadPool for Pool<F> {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _count: usize, work: &(dyn Fn() + Sync)) {
        self.0(work);
    }
}

fn pool(run: impl Fn(&(dyn Fn() + Sync)) + Sync) -> impl ThreadPool {
    Pool(run)
}

/// Large enough to be shared out. In place, a task that ran twice would show.
fn normalized(pool: Option<&dyn ThreadPool>) -> ArrayD<f32> {
    let mut x =
        ArrayD::from_shape_vec(&[256, 2048][..], [1.0, 2.0, -4.0, 0.5].repeat(1 << 17)).unwrap();
    let mut norm = RmsNorm::new().eps(1.0);
    if let Some(pool) = pool {
        norm = norm.pool(pool);
    }
    norm.run_in_place(&mut x).unwrap();
    x
}

#[test]
fn every_pool_gives_the_same_bits() {
    let expected = normalized(None);
    let exact = over_rms(&ndarray::arr1(&[1.0, 2.0, -4.0, 0.5]).into_dyn(), &[0], 1.0);
    assert_near(&expected.slice(ndarray::s![255, ..4]), &exact);
    let loans = AtomicUsize::new(0);
    let eager = pool(|work| {
        loans.fetch_add(1, Ordering::Relaxed);
        std::thread::scope(|scope| (0..9).for_each(|_| drop(scope.spawn(work))));
    });
    let rayon = rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for pool in [&eager as &dyn ThreadPool, &pool(|_| {}), &rayon] {
        assert!(normalized(Some(pool)) == expected);
    }
    assert!(rayon.install(|| normalized(Some(&CurrentRayonPool))) == expected);
    assert!(loans.load(Ordering::Relaxed) > 0);
}

#[test]
fn a_pools_panic_reaches_the_caller() {
    let broken = pool(|_| std::panic::resume_unwind(Box::new(7_u8)));
    let panic = catch_unwind(AssertUnwindSafe(|| normalized(Some(&broken)))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&7_u8));
}

#[test]
fn the_librarys_own_threads_are_limited() -> Result {
    set_num_threads(3)?;
    assert_eq!(set_num_threads(0).unwrap_err().kind(), ErrorKind::InvalidValue);
    assert_eq!(num_threads()?, 3);
    Ok(())
}
