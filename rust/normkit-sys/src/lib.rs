//! The part of `normkit.h` that calls any operator by name, on any device. That header documents
//! each item. For a safe interface, use the crate `normkit`.
#![no_std]
#![allow(non_camel_case_types)]

use core::ffi::{c_char, c_int, c_void};

pub type normkit_status = i32;
pub const NORMKIT_OK: normkit_status = 0;
pub const NORMKIT_INVALID_TYPE: normkit_status = 1;
pub const NORMKIT_INVALID_VALUE: normkit_status = 2;
pub const NORMKIT_OUT_OF_MEMORY: normkit_status = 3;
pub const NORMKIT_UNAVAILABLE: normkit_status = 4;
pub const NORMKIT_DEVICE_FAILURE: normkit_status = 5;
pub const NORMKIT_UNEXPECTED: normkit_status = -1;

pub const NORMKIT_MAX_RANK: usize = 16;

pub type normkit_dtype = i32;
pub const NORMKIT_FLOAT16: normkit_dtype = 1;
pub const NORMKIT_BFLOAT16: normkit_dtype = 2;
pub const NORMKIT_FLOAT32: normkit_dtype = 3;
pub const NORMKIT_FLOAT64: normkit_dtype = 4;
pub const NORMKIT_INT32: normkit_dtype = 5;
pub const NORMKIT_INT64: normkit_dtype = 6;
pub const NORMKIT_FLOAT8_E4M3FN: normkit_dtype = 7;
pub const NORMKIT_FLOAT8_E5M2: normkit_dtype = 8;
pub const NORMKIT_INT8: normkit_dtype = 9;
pub const NORMKIT_FLOAT8_E8M0FNU: normkit_dtype = 10;

pub type normkit_device_kind = i32;
pub const NORMKIT_DEVICE_CPU: normkit_device_kind = 0;
pub const NORMKIT_DEVICE_CUDA: normkit_device_kind = 1;
pub const NORMKIT_DEVICE_WEBGPU: normkit_device_kind = 2;

pub type normkit_argument_type = i32;
pub const NORMKIT_ARGUMENT_TENSOR: normkit_argument_type = 1;
pub const NORMKIT_ARGUMENT_INT: normkit_argument_type = 2;
pub const NORMKIT_ARGUMENT_DOUBLE: normkit_argument_type = 3;
pub const NORMKIT_ARGUMENT_STRING: normkit_argument_type = 4;
pub const NORMKIT_ARGUMENT_INTS: normkit_argument_type = 5;
pub const NORMKIT_ARGUMENT_DOUBLES: normkit_argument_type = 6;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct normkit_tensor {
    pub struct_size: usize,
    pub data: *const c_void,
    pub dtype: normkit_dtype,
    pub rank: i32,
    pub shape: *const i64,
    pub strides: *const i64,
    pub device_kind: normkit_device_kind,
    pub device_index: i32,
    pub byte_offset: u64,
}

pub type normkit_task = unsafe extern "C" fn(argument: *mut c_void, index: c_int);
pub type normkit_parallel_for = unsafe extern "C" fn(
    user: *mut c_void,
    count: c_int,
    task: normkit_task,
    argument: *mut c_void,
);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct normkit_context {
    pub struct_size: usize,
    pub stream: *mut c_void,
    pub scratch: *mut c_void,
    pub scratch_bytes: usize,
    pub required_scratch_bytes: *mut usize,
    pub parallel_for: Option<normkit_parallel_for>,
    pub parallel_for_user: *mut c_void,
    pub parallel_for_threads: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct normkit_argument {
    pub name: *const c_char,
    pub r#type: normkit_argument_type,
    pub value: *const c_void,
    pub count: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct normkit_layout {
    pub struct_size: usize,
    pub dtype: normkit_dtype,
    pub rank: i32,
    pub shape: [i64; NORMKIT_MAX_RANK],
    pub strides: [i64; NORMKIT_MAX_RANK],
    pub bytes: u64,
}

unsafe extern "C" {
    pub safe fn normkit_last_error() -> *const c_char;
    pub safe fn normkit_version() -> *const c_char;
    pub safe fn normkit_set_num_threads(n: c_int) -> normkit_status;
    pub fn normkit_get_num_threads(count: *mut c_int) -> normkit_status;
    pub fn normkit_run(
        op: *const c_char,
        arguments: *const normkit_argument,
        count: usize,
        context: *const normkit_context,
    ) -> normkit_status;
    pub fn normkit_describe_result(
        op: *const c_char,
        arguments: *const normkit_argument,
        count: usize,
        output: *const c_char,
        layout: *mut normkit_layout,
    ) -> normkit_status;
}
