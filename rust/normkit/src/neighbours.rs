//! The steps on either side of a norm that need more than one argument.

use std::ffi::CStr;

use crate::call::{Call, Value};
use crate::{Activation, Tensor, TensorMut};

/// activation(tensor + offset), broadcast against x. The tensor has x's type or `f32`, and converts
/// to an operand by itself. With its operands a norm computes
///
/// activation((norm(x · x_scale + residual) · weight + bias) · scale + shift)
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    tensor: Tensor<'a>,
    offset: f64,
    activation: Option<Activation>,
}

impl<'a> Operand<'a> {
    /// With no offset and no activation.
    pub fn new(tensor: impl Into<Tensor<'a>>) -> Self {
        Self { tensor: tensor.into(), offset: 0.0, activation: None }
    }

    /// Added to the tensor, in `f32` or wider.
    #[must_use]
    pub fn offset(self, offset: f64) -> Self {
        Self { offset, ..self }
    }

    /// All the leaky ReLUs of a call must have one slope.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    pub(crate) fn join(self, call: &mut Call<'a>, names: [&'static CStr; 3]) {
        let [tensor, offset, activation] = names;
        call.input(tensor, self.tensor);
        call.set(offset, Value::Double(self.offset));
        call.set(activation, Value::Activation(self.activation));
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Operand<'a> {
    fn from(tensor: T) -> Self {
        Self::new(tensor)
    }
}

/// Turns a pair (a, b) of the last axis into (a·cos − b·sin, a·sin + b·cos).
#[derive(Clone, Copy, Debug)]
pub struct Rope<'a> {
    cos: Tensor<'a>,
    sin: Tensor<'a>,
    positions: Option<Tensor<'a>>,
    is_interleaved: bool,
}

impl<'a> Rope<'a> {
    /// The tables' last axis is half the rotated width, and their others broadcast against x's.
    /// Column i pairs with i + half, and further columns pass through.
    pub fn new(cos: impl Into<Tensor<'a>>, sin: impl Into<Tensor<'a>>) -> Self {
        Self { cos: cos.into(), sin: sin.into(), positions: None, is_interleaved: false }
    }

    /// Integers, broadcast against x without its last axis, that index tables of two axes. One
    /// outside the tables gives a row of NaN.
    #[must_use]
    pub fn positions(self, positions: impl Into<Tensor<'a>>) -> Self {
        Self { positions: Some(positions.into()), ..self }
    }

    /// Pairs column 2i with 2i + 1.
    #[must_use]
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    pub(crate) fn join(self, call: &mut Call<'a>) {
        call.input(c"cos", self.cos);
        call.input(c"sin", self.sin);
        call.set(c"interleaved", Value::Int(self.is_interleaved.into()));
        match self.positions {
            Some(positions) => call.input(c"positions", positions),
            None => call.remove(c"positions"),
        }
    }
}

#[derive(Debug)]
enum Divisor<'a> {
    Found(TensorMut<'a>, usize),
    Given(Tensor<'a>),
}

/// Gives y / d, rounded to nearest even and saturated, in the output's type: [`crate::F8E4M3`],
/// [`crate::F8E5M2`] or `i8`. The norm must be over the last axis.
#[derive(Debug)]
pub struct Quantize<'a> {
    divisor: Divisor<'a>,
    min_amax: Option<f64>,
    unquantized: Option<TensorMut<'a>>,
}

impl<'a> Quantize<'a> {
    fn by(divisor: Divisor<'a>) -> Self {
        Self { divisor, min_amax: None, unquantized: None }
    }

    /// Writes each row's d, its largest magnitude over the type's largest, to `scales`. Those have
    /// a last axis of 1, and are `f32`, or [`crate::F8E8M0`], to which d is rounded up.
    pub fn rows(scales: impl Into<TensorMut<'a>>) -> Self {
        Self::blocks(0, scales)
    }

    /// The same for each block of 32, 64 or 128 columns. A row's last block may be short.
    pub fn blocks(columns: usize, scales: impl Into<TensorMut<'a>>) -> Self {
        Self::by(Divisor::Found(scales.into(), columns))
    }

    /// With one `f32` as d for all.
    pub fn given(scale: impl Into<Tensor<'a>>) -> Self {
        Self::by(Divisor::Given(scale.into()))
    }

    /// The least that a largest magnitude counts as, by default 1e-10.
    #[must_use]
    pub fn min_amax(self, min_amax: f64) -> Self {
        Self { min_amax: Some(min_amax), ..self }
    }

    /// Also writes y.
    #[must_use]
    pub fn unquantized(self, y: impl Into<TensorMut<'a>>) -> Self {
        Self { unquantized: Some(y.into()), ..self }
    }

    pub(crate) fn join(self, call: &mut Call<'a>) {
        for earlier in [c"scales", c"given_scale", c"min_amax", c"unquantized"] {
            call.remove(earlier);
        }
        let block = match self.divisor {
            Divisor::Found(scales, columns) => {
                call.output(c"scales", scales);
                columns
            }
            Divisor::Given(scale) => {
                call.input(c"given_scale", scale);
                0
            }
        };
        call.set(c"block", Value::Int(block.try_into().unwrap_or(i64::MAX)));
        if let Some(min_amax) = self.min_amax {
            call.set(c"min_amax", Value::Double(min_amax));
        }
        if let Some(y) = self.unquantized {
            call.output(c"unquantized", y);
        }
    }
}
