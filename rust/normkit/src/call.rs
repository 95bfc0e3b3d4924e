//! The named arguments that a builder gathers, and the library's functions that take them.

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;

use normkit_sys as sys;

use crate::error::check;
use crate::tensor::View;
use crate::threads::with_context;
use crate::{Activation, DType, Error, Layout, Result, Tensor, TensorMut, ThreadPool};

/// Turns a name in the source into one for the library.
macro_rules! name {
    ($($part:ident)+) => {
        const { $crate::call::terminated(concat!($(stringify!($part),)+ "\0")) }
    };
}
pub(crate) use name;

pub(crate) const fn terminated(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name must end in its only null"),
    }
}

#[allow(clippy::large_enum_variant, reason = "a box would cost each tensor an allocation")]
pub(crate) enum Value {
    Tensor(View),
    Int(i64),
    Double(f64),
    Choice(&'static CStr),
    Activation(Option<Activation>),
    Ints(Vec<i64>),
}

/// Holds its tensors' borrows. Whatever the library writes must have come as a [`TensorMut`].
pub(crate) struct Call<'a> {
    op: &'static CStr,
    arguments: Vec<(&'static CStr, Value)>,
    pub(crate) pool: Option<&'a dyn ThreadPool>,
    borrows: PhantomData<TensorMut<'a>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(op: &'static CStr) -> Self {
        Self { op, arguments: Vec::with_capacity(8), pool: None, borrows: PhantomData }
    }

    pub(crate) fn set(&mut self, name: &'static CStr, value: Value) {
        match self.arguments.iter_mut().find(|(own, _)| *own == name) {
            Some((_, earlier)) => *earlier = value,
            None => self.arguments.push((name, value)),
        }
    }

    pub(crate) fn remove(&mut self, name: &CStr) {
        self.arguments.retain(|(own, _)| *own != name);
    }

    pub(crate) fn input(&mut self, name: &'static CStr, tensor: Tensor<'a>) {
        self.set(name, Value::Tensor(tensor.0));
    }

    pub(crate) fn output(&mut self, name: &'static CStr, tensor: TensorMut<'a>) {
        self.set(name, Value::Tensor(tensor.0));
    }

    pub(crate) fn in_place(&mut self, names: [&'static CStr; 2], tensor: TensorMut<'a>) {
        names.into_iter().for_each(|name| self.set(name, Value::Tensor(tensor.0)));
    }

    /// Rust's types already say what y's is, which the library wants as an option.
    pub(crate) fn take_dtype_from(&mut self, name: &CStr) {
        if let Some((_, Value::Tensor(y))) = self.arguments.iter().find(|(own, _)| *own == name) {
            if DType::FLOATS.contains(&y.dtype) {
                self.set(c"dtype", Value::Int(y.dtype as i64));
            }
        }
    }

    /// Spells as the library does what depends on several of a builder's methods.
    fn settle(&mut self) -> Result {
        if self.arguments.iter().any(|(name, _)| *name == c"block") {
            for (name, _) in &mut self.arguments {
                if *name == c"out" {
                    *name = c"values";
                } else if *name == c"unquantized" {
                    *name = c"out";
                }
            }
            self.take_dtype_from(c"out");
        }
        let mut slopes = self.arguments.iter().filter_map(|(_, value)| match value {
            Value::Activation(Some(Activation::LeakyRelu(slope))) => Some(*slope),
            _ => None,
        });
        let Some(slope) = slopes.next() else { return Ok(()) };
        if let Some(other) = slopes.find(|other| other.to_bits() != slope.to_bits()) {
            return Err(Error::invalid_value(format!(
                "the leaky ReLUs have the slopes {slope} and {other}, but a call has only one"
            )));
        }
        self.set(c"negative_slope", Value::Double(slope));
        Ok(())
    }

    pub(crate) fn run(mut self) -> Result {
        self.settle()?;
        self.with_arguments(|list| {
            with_context(self.pool, |context| {
                // SAFETY: `self` borrows every element that a tensor reaches, and the outputs'
                // exclusively.
                check(unsafe {
                    sys::normkit_run(self.op.as_ptr(), list.as_ptr(), list.len(), context)
                })
            })
        })
    }

    pub(crate) fn describe(mut self, output: &str) -> Result<Layout> {
        self.settle()?;
        let output =
            CString::new(output).map_err(|error| Error::invalid_value(error.to_string()))?;
        let struct_size = size_of::<sys::normkit_layout>();
        let mut layout = sys::normkit_layout { struct_size, ..Default::default() };
        let (op, output) = (self.op.as_ptr(), output.as_ptr());
        self.with_arguments(|list| {
            // SAFETY: it reads only the descriptions, and writes only `layout`.
            check(unsafe {
                sys::normkit_describe_result(op, list.as_ptr(), list.len(), output, &mut layout)
            })
        })?;
        Ok(Layout::of(&layout))
    }

    fn with_arguments(&self, call: impl FnOnce(&[sys::normkit_argument]) -> Result) -> Result {
        let describe = |(_, value): &(_, Value)| match value {
            Value::Tensor(view) => Some(view.descriptor()),
            _ => None,
        };
        let tensors: Vec<_> = self.arguments.iter().map(describe).collect();
        let list = self.arguments.iter().zip(&tensors).map(|((name, value), tensor)| {
            let (r#type, value, count): (_, *const c_void, _) = match value {
                Value::Tensor(_) => {
                    (sys::NORMKIT_ARGUMENT_TENSOR, tensor.as_slice().as_ptr().cast(), 0)
                }
                Value::Int(number) => (sys::NORMKIT_ARGUMENT_INT, (&raw const *number).cast(), 0),
                Value::Double(number) => {
                    (sys::NORMKIT_ARGUMENT_DOUBLE, (&raw const *number).cast(), 0)
                }
                Value::Choice(choice) => (sys::NORMKIT_ARGUMENT_STRING, choice.as_ptr().cast(), 0),
                Value::Activation(activation) => {
                    let name = activation.map_or(c"", Activation::name);
                    (sys::NORMKIT_ARGUMENT_STRING, name.as_ptr().cast(), 0)
                }
                Value::Ints(list) => (sys::NORMKIT_ARGUMENT_INTS, list.as_ptr().cast(), list.len()),
            };
            sys::normkit_argument { name: name.as_ptr(), r#type, value, count }
        });
        call(&list.collect::<Vec<_>>())
    }
}
