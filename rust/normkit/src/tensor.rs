//! Borrowed tensors. Every element that one can reach lies within what it borrows.

use std::ffi::c_void;
use std::marker::PhantomData;

use normkit_sys::{self as sys, NORMKIT_MAX_RANK as MAX_RANK};

use crate::{Error, Result};

/// A type of element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
#[allow(missing_docs)]
pub enum DType {
    F16 = sys::NORMKIT_FLOAT16,
    BF16 = sys::NORMKIT_BFLOAT16,
    F32 = sys::NORMKIT_FLOAT32,
    F64 = sys::NORMKIT_FLOAT64,
    I32 = sys::NORMKIT_INT32,
    I64 = sys::NORMKIT_INT64,
    F8E4M3 = sys::NORMKIT_FLOAT8_E4M3FN,
    F8E5M2 = sys::NORMKIT_FLOAT8_E5M2,
    I8 = sys::NORMKIT_INT8,
    F8E8M0 = sys::NORMKIT_FLOAT8_E8M0FNU,
}

impl DType {
    pub(crate) const FLOATS: [Self; 4] = [Self::F16, Self::BF16, Self::F32, Self::F64];
    const QUANTIZED: [Self; 4] = [Self::F8E4M3, Self::F8E5M2, Self::I8, Self::F8E8M0];
}

macro_rules! bytes {
    ($($(#[$doc:meta])* $Byte:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $Byte(pub u8);
    )*};
}
bytes! {
    /// The bits of a float8_e4m3fn, whose largest value is 448.
    F8E4M3
    /// The bits of a float8_e5m2, whose largest value is 57344.
    F8E5M2
    /// A scale of 2 to the power of this less 127.
    F8E8M0
}

/// What a tensor can hold. `i32` and `i64` serve as counts and positions, and the types of one
/// byte as the results of [`crate::Quantize`].
///
/// # Safety
///
/// The type must have the size of its `DTYPE`, and every pattern of bits must be a value.
pub unsafe trait Element: Copy + Send + Sync {
    /// How the library reads it.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty = $dtype:ident),*) => {$(
        // SAFETY: each is the number that its `DType` names, and nothing more.
        unsafe impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f32 = F32, f64 = F64, i32 = I32, i64 = I64, i8 = I8);
elements!(F8E4M3 = F8E4M3, F8E5M2 = F8E5M2, F8E8M0 = F8E8M0);
#[cfg(feature = "half")]
elements!(half::f16 = F16, half::bf16 = BF16);

/// A tensor, less its borrow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    data: *const c_void,
    pub(crate) dtype: DType,
    /// It may exceed the arrays' length, and the library then refuses it without reading them.
    rank: i32,
    shape: [i64; MAX_RANK],
    strides: Option<[i64; MAX_RANK]>,
}

// SAFETY: it stands for a slice of an `Element`, whose borrow its owner holds.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

fn inline<N: Copy + TryInto<i64>>(numbers: &[N]) -> [i64; MAX_RANK] {
    let mut array = [0; MAX_RANK];
    for (place, &number) in array.iter_mut().zip(numbers) {
        // Only an empty tensor, or a broadcast one, can have such a length. It is then refused.
        *place = number.try_into().unwrap_or(i64::MAX);
    }
    array
}

impl View {
    fn unchecked<T: Element>(data: *const T, shape: &[usize], strides: Option<&[isize]>) -> Self {
        Self {
            data: data.cast(),
            dtype: T::DTYPE,
            rank: shape.len().try_into().unwrap_or(i32::MAX),
            shape: inline(shape),
            strides: strides.map(inline),
        }
    }

    fn dense<T: Element>(data: *const [T], shape: &[usize]) -> Result<Self> {
        let count = shape.iter().fold(1_usize, |count, &length| count.saturating_mul(length));
        if count != data.len() {
            return Err(Error::invalid_value(format!(
                "the slice has {} elements, but shape {shape:?} needs {count}",
                data.len()
            )));
        }
        Ok(Self::unchecked(data.cast::<T>(), shape, None))
    }

    fn strided<T: Element>(
        data: *const [T],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let (mut lowest, mut highest) = (offset as i128, offset as i128);
        for (&length, &stride) in shape.iter().zip(strides) {
            let end = if stride < 0 { &mut lowest } else { &mut highest };
            *end = end.saturating_add(length.saturating_sub(1) as i128 * stride as i128);
        }
        let fits = shape.contains(&0) || (lowest >= 0 && highest < data.len() as i128);
        if shape.len() != strides.len() || !fits {
            return Err(Error::invalid_value(format!(
                "shape {shape:?} has strides {strides:?} from element {offset}, but needs one for \
                 each axis, and must stay within the slice's {} elements",
                data.len()
            )));
        }
        Ok(Self::unchecked(data.cast::<T>().wrapping_add(offset), shape, Some(strides)))
    }

    /// The result points into `self`.
    pub(crate) fn descriptor(&self) -> sys::normkit_tensor {
        sys::normkit_tensor {
            struct_size: size_of::<sys::normkit_tensor>(),
            data: self.data,
            dtype: self.dtype as i32,
            rank: self.rank,
            shape: self.shape.as_ptr(),
            strides: self.strides.as_ref().map_or(std::ptr::null(), |strides| strides.as_ptr()),
            device_kind: sys::NORMKIT_DEVICE_CPU,
            device_index: 0,
            byte_offset: 0,
        }
    }
}

/// An input. A reference to a slice, an array or a `Vec` converts to one with a single axis, and a
/// reference to an `ndarray` array, or a view, converts with its shape and strides.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a>(pub(crate) View, PhantomData<&'a [u8]>);

/// An output, which converts from mutable references as [`Tensor`] does from shared ones. It is
/// borrowed exclusively, so it can't also be an input:
///
/// ```compile_fail,E0502
/// let mut x = [3.0_f32, 4.0];
/// normkit::LayerNorm::new().weight(&x).run_in_place(&mut x);
/// ```
#[derive(Debug)]
pub struct TensorMut<'a>(pub(crate) View, PhantomData<&'a mut [u8]>);

/// The two kinds of tensor differ only in their references.
macro_rules! constructors {
    ($Tensor:ident, $ArrayView:ident, $Data:ident, $view:ident, $as_ptr:ident, $pointer:ident $(, $mut:tt)?) => {
        impl<'a> $Tensor<'a> {
            /// A dense, row-major tensor of all of `data`.
            pub fn new<T: Element>(data: &'a $($mut)? [T], shape: &[usize]) -> Result<Self> {
                Ok(Self(View::dense(std::ptr::$pointer(data), shape)?, PhantomData))
            }

            /// A tensor that starts at `data[offset]`. Strides count elements, and may be negative,
            /// or zero in an input.
            pub fn strided<T: Element>(
                data: &'a $($mut)? [T],
                shape: &[usize],
                strides: &[isize],
                offset: usize,
            ) -> Result<Self> {
                Ok(Self(View::strided(std::ptr::$pointer(data), shape, strides, offset)?, PhantomData))
            }
        }

        impl<'a, T: Element> From<&'a $($mut)? [T]> for $Tensor<'a> {
            fn from(data: &'a $($mut)? [T]) -> Self {
                let shape = [data.len()];
                Self(View::unchecked(data.$as_ptr(), &shape, None), PhantomData)
            }
        }

        impl<'a, T: Element, const N: usize> From<&'a $($mut)? [T; N]> for $Tensor<'a> {
            fn from(data: &'a $($mut)? [T; N]) -> Self {
                Self::from(&$($mut)? data[..])
            }
        }

        impl<'a, T: Element> From<&'a $($mut)? Vec<T>> for $Tensor<'a> {
            fn from(data: &'a $($mut)? Vec<T>) -> Self {
                Self::from(&$($mut)? data[..])
            }
        }

        impl<'a> From<&'a $($mut)? $Tensor<'_>> for $Tensor<'a> {
            fn from(tensor: &'a $($mut)? $Tensor<'_>) -> Self {
                Self(tensor.0, PhantomData)
            }
        }

        #[cfg(feature = "ndarray")]
        impl<'a, T: Element, D: ndarray::Dimension> From<ndarray::$ArrayView<'a, T, D>>
            for $Tensor<'a>
        {
            fn from($($mut)? view: ndarray::$ArrayView<'a, T, D>) -> Self {
                Self(View::unchecked(view.$as_ptr(), view.shape(), Some(view.strides())), PhantomData)
            }
        }

        #[cfg(feature = "ndarray")]
        impl<'a, T: Element, D: ndarray::Dimension> From<&'a $($mut)? ndarray::ArrayRef<T, D>>
            for $Tensor<'a>
        {
            fn from(array: &'a $($mut)? ndarray::ArrayRef<T, D>) -> Self {
                Self::from(array.$view())
            }
        }

        #[cfg(feature = "ndarray")]
        impl<'a, S, D> From<&'a $($mut)? ndarray::ArrayBase<S, D>> for $Tensor<'a>
        where
            S: ndarray::$Data<Elem: Element>,
            D: ndarray::Dimension,
        {
            fn from(array: &'a $($mut)? ndarray::ArrayBase<S, D>) -> Self {
                Self::from(array.$view())
            }
        }
    };
}
constructors!(Tensor, ArrayView, Data, view, as_ptr, from_ref);
constructors!(TensorMut, ArrayViewMut, DataMut, view_mut, as_mut_ptr, from_mut, mut);

impl<'a> From<&'a TensorMut<'_>> for Tensor<'a> {
    fn from(tensor: &'a TensorMut<'_>) -> Self {
        Self(tensor.0, PhantomData)
    }
}

/// A dense result that has yet to be allocated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Its usual type.
    pub dtype: DType,
    /// Its length along each axis.
    pub shape: Vec<usize>,
    /// In elements. A result of x's shape keeps x's memory order.
    pub strides: Vec<isize>,
}

impl Layout {
    pub(crate) fn of(layout: &sys::normkit_layout) -> Self {
        let mut results = DType::FLOATS.into_iter().chain(DType::QUANTIZED);
        let dtype = results.find(|&dtype| dtype as i32 == layout.dtype);
        let rank = layout.rank as usize;
        Self {
            dtype: dtype.expect("results are floats or quantized"),
            shape: layout.shape[..rank].iter().map(|&length| length as usize).collect(),
            strides: layout.strides[..rank].iter().map(|&stride| stride as isize).collect(),
        }
    }
}
