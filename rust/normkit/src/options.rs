//! The options that are a choice. Each is passed by its name in the table of operators.

use std::ffi::CStr;

/// What a norm applies last, in the same pass.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// y · sigmoid(y)
    Silu,
    /// 1 / (1 + exp(−y))
    Sigmoid,
    /// tanh(y)
    Tanh,
    /// max(y, 0)
    Relu,
    /// Multiplies what is below 0 by this slope.
    LeakyRelu(f64),
    /// The exact form, with erf.
    Gelu,
    /// The approximation with tanh.
    GeluTanh,
}

impl Activation {
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Silu => c"silu",
            Self::Sigmoid => c"sigmoid",
            Self::Tanh => c"tanh",
            Self::Relu => c"relu",
            Self::LeakyRelu(_) => c"leaky_relu",
            Self::Gelu => c"gelu",
            Self::GeluTanh => c"gelu_tanh",
        }
    }
}

/// Where an LRN window of even size takes its extra channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvenWindow {
    /// Above the centre.
    Onnx,
    /// Below the centre.
    Torch,
}

impl EvenWindow {
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Onnx => c"onnx",
            Self::Torch => c"torch",
        }
    }
}
