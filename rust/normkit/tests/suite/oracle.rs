//! The formulas in float64, for inputs of float32 or less, and the project's error bounds.

use ndarray::{Array, ArrayD, ArrayRef, Axis, Dimension, IxDyn};

/// Values in [-2, 2] that follow from `seed`.
pub fn values(shape: &[usize], seed: u32) -> ArrayD<f32> {
    let count = shape.iter().product::<usize>() as u32;
    let value = |i: u32| (2.0 * (f64::from(i + seed).powi(2) * 0.37).sin()) as f32;
    ArrayD::from_shape_vec(shape, (0..count).map(value).collect()).unwrap()
}

pub fn wide<T: Copy + Into<f64>, D: Dimension>(x: &ArrayRef<T, D>) -> ArrayD<f64> {
    x.mapv(Into::into).into_dyn()
}

pub fn like(x: &ArrayD<f32>) -> ArrayD<f32> {
    ArrayD::from_elem(x.shape(), f32::NAN)
}

/// Keeps the axes, with length 1.
pub fn mean(x: &ArrayD<f64>, axes: &[usize]) -> ArrayD<f64> {
    axes.iter().fold(x.clone(), |x, &axis| {
        x.sum_axis(Axis(axis)).insert_axis(Axis(axis)) / x.shape()[axis] as f64
    })
}

pub fn variance(x: &ArrayD<f64>, axes: &[usize]) -> ArrayD<f64> {
    mean(&(x - mean(x, axes)).mapv(|x| x * x), axes)
}

pub fn standardized(x: &ArrayD<f64>, axes: &[usize], eps: f64) -> ArrayD<f64> {
    (x - mean(x, axes)) / (variance(x, axes) + eps).mapv(f64::sqrt)
}

pub fn over_rms(x: &ArrayD<f64>, axes: &[usize], eps: f64) -> ArrayD<f64> {
    x / (mean(&(x * x), axes) + eps).mapv(f64::sqrt)
}

pub fn in_groups(x: &ArrayD<f64>, groups: usize) -> ArrayD<f64> {
    let shape = [x.shape()[0], groups, x.len() / x.shape()[0] / groups];
    let grouped = x.to_shape(IxDyn(&shape)).unwrap().to_owned();
    standardized(&grouped, &[2], 1e-5).to_shape(x.shape()).unwrap().to_owned()
}

/// Over the last of three axes, with a window of each channel and the one below it.
pub fn lrn_of_two(x: &ArrayD<f64>, alpha: f64, beta: f64, bias: f64) -> ArrayD<f64> {
    Array::from_shape_fn(x.shape(), |at| {
        let below = if at[2] == 0 { 0.0 } else { x[[at[0], at[1], at[2] - 1]] };
        x[&at] / (bias + alpha / 2.0 * (x[&at].powi(2) + below * below)).powf(beta)
    })
}

/// The CPU's, for "forward" or "gradient".
pub fn tolerance(pass: &str) -> f64 {
    let table = include_str!("../../../../python/normkit/bench/oracle/tolerances.json");
    let (_, row) = table.split_once(&format!("\"{pass}\": ")).unwrap();
    let (_, rest) = row.split_once("\"cpu\": ").unwrap();
    rest.split(',').next().unwrap().parse().unwrap()
}

/// `bound` gives the error allowed at an exact value.
#[track_caller]
pub fn assert_within(found: &ArrayD<f64>, exact: &ArrayD<f64>, bound: impl Fn(f64) -> f64) {
    assert_eq!(found.len(), exact.len());
    for (i, (found, &exact)) in found.iter().zip(exact).enumerate() {
        assert!((found - exact).abs() <= bound(exact), "element {i} is {found}, not {exact}");
    }
}

/// For float32 results whose weights and biases are about 1.
#[track_caller]
pub fn assert_near<D: Dimension>(found: &ArrayRef<f32, D>, exact: &ArrayD<f64>) {
    let tolerance = tolerance("forward");
    assert_within(&wide(found), exact, |exact| tolerance * exact.abs().max(1.0));
}
