//! Fast and accurate normalization operators for neural networks, on the CPU.
//!
//! Each operator is a builder: `new` takes what has no default, a method sets each option, and `run`
//! takes the inputs and then the outputs. A refused call writes nothing.
//!
//! ```
//! let mut x = [3.0_f32, 4.0];
//! normkit::LpNormalize::new().run_in_place(&mut x)?;
//! assert!((x[1] - 0.8).abs() < 1e-6);
//! # Ok::<(), normkit::Error>(())
//! ```
//!
//! The features `half`, `ndarray` and `rayon` add those crates' types.

mod call;
mod error;
mod neighbours;
mod operators;
mod options;
mod tensor;
mod threads;

pub use error::{Error, ErrorKind, Result};
pub use neighbours::{Operand, Quantize, Rope};
pub use operators::*;
pub use options::{Activation, EvenWindow};
pub use tensor::{DType, Element, F8E4M3, F8E5M2, F8E8M0, Layout, Tensor, TensorMut};
#[cfg(feature = "rayon")]
pub use threads::CurrentRayonPool;
pub use threads::{ThreadPool, num_threads, set_num_threads};

/// The version of the library that is linked, such as "0.2.0".
pub fn version() -> String {
    // SAFETY: the library gives a string that lasts.
    unsafe { std::ffi::CStr::from_ptr(normkit_sys::normkit_version()) }.to_string_lossy().into()
}

#[cfg(all(doctest, feature = "half", feature = "ndarray", feature = "rayon"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
