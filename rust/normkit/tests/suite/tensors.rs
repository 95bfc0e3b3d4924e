//! Layouts, and the checks that keep the library within what Rust has lent it.

use ndarray::{ArrayD, s};
use normkit::*;

use crate::oracle::*;

#[test]
fn views_have_any_strides() -> Result {
    let (x, mut padded) = (values(&[9, 40], 0), values(&[20, 18], 1));
    let (x, before) = (x.slice(s![..;-1, ..;2]).reversed_axes(), padded.clone());
    let weight = ndarray::arr0(2.0_f32);
    let norm = LayerNorm::new().weight(weight.broadcast(9).unwrap());
    norm.run(x, padded.slice_mut(s![..;-1, ..;2]))?;
    assert_near(&padded.slice(s![..;-1, ..;2]), &(standardized(&wide(&x), &[1], 1e-5) * 2.0));
    assert_eq!(padded.slice(s![.., 1..;2]), before.slice(s![.., 1..;2]));
    Ok(())
}

#[test]
fn a_shared_array_is_copied_before_it_is_written() -> Result {
    let original = ndarray::rcarr1(&[3.0_f32, 4.0]);
    let mut copy = original.clone();
    LpNormalize::new().run_in_place(&mut copy)?;
    assert_eq!(original, ndarray::arr1(&[3.0, 4.0]));
    assert_near(&copy, &ndarray::arr1(&[0.6, 0.8]).into_dyn());
    Ok(())
}

#[test]
fn slices_have_any_strides() -> Result {
    let mut data = [4.0_f32, 9.0, 3.0, 9.0];
    LpNormalize::new().run_in_place(TensorMut::strided(&mut data, &[2], &[-2], 2)?)?;
    assert_near(&ndarray::arr1(&data), &ndarray::arr1(&[0.8, 9.0, 0.6, 9.0]).into_dyn());
    Ok(())
}

#[test]
fn a_tensor_stays_within_its_slice() {
    let data = [0.0_f32; 6];
    assert!(Tensor::new(&data, &[2, 3]).is_ok());
    assert!(Tensor::new(&data, &[2, 4]).is_err());
    assert!(Tensor::new(&data, &[usize::MAX / 2 + 4, 2]).is_err());
    assert!(Tensor::new(&data[..0], &[]).is_err());
    assert!(Tensor::strided(&data, &[2, 3], &[-3, 1], 3).is_ok());
    assert!(Tensor::strided(&data, &[2, 3], &[-3, 1], 2).is_err());
    assert!(Tensor::strided(&data, &[2, 3], &[3, 1], 1).is_err());
    assert!(Tensor::strided(&data, &[2, 3], &[3], 0).is_err());
    assert!(Tensor::strided(&data, &[], &[], 6).is_err());
    assert!(Tensor::strided(&data, &[usize::MAX; 3], &[isize::MIN; 3], 0).is_err());
    assert!(Tensor::strided(&data, &[usize::MAX; 3], &[isize::MAX; 3], usize::MAX).is_err());
}

#[test]
fn the_library_refuses_what_a_slice_allows() -> Result {
    let mut data = [1.0_f32; 4];
    let overlapping = TensorMut::strided(&mut data, &[2, 2], &[1, 1], 0)?;
    let message = |x| LayerNorm::new().run_in_place(x).unwrap_err().to_string();
    assert!(message(overlapping).contains("overlap"));
    let mut deep = ArrayD::<f32>::zeros(&[1; 17][..]);
    assert!(message((&mut deep).into()).contains("rank 17"));
    Ok(())
}

#[test]
fn empty_tensors_are_no_error() -> Result {
    RmsNorm::new().run_in_place(&mut Vec::<f32>::new())?;
    RmsNorm::new().run_in_place(TensorMut::strided::<f32>(&mut [], &[0, 8], &[8, 1], 0)?)
}
