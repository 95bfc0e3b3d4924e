//! Each argument of each builder reaches the operator.

use half::{bf16, f16};
use ndarray::{Axis, s};
use normkit::*;

use crate::oracle::*;

const SHAPE: &[usize] = &[3, 4, 37];

#[test]
fn layer_norm_is_right_far_from_zero() -> Result {
    let (x, weight, bias) = (values(SHAPE, 0) + 1e6, values(&[37], 1), values(&[37], 2));
    let (mut y, mut centre, mut rstd) = (like(&x), values(&[3, 4], 0), values(&[3, 4, 1], 0));
    let norm = LayerNorm::new().weight(&weight).bias(&bias).eps(9.0).eps(0.5);
    norm.mean(&mut centre).rstd(&mut rstd).run(&x, &mut y)?;
    let x = wide(&x);
    assert_near(&y, &(standardized(&x, &[2], 0.5) * wide(&weight) + wide(&bias)));
    assert_near(&centre, &mean(&x, &[2]));
    assert_near(&rstd, &variance(&x, &[2]).mapv(|variance| (variance + 0.5).powf(-0.5)));
    Ok(())
}

#[test]
fn norms_over_chosen_axes() -> Result {
    let (x, weight) = (values(SHAPE, 0), values(&[3, 37], 1));
    let (exact, mut y) = (wide(&x), like(&x));
    RmsNorm::new().axes(&[0, -1]).weight(&weight).weight_offset(1.0).run(&x, &mut y)?;
    let factor = (wide(&weight) + 1.0).insert_axis(Axis(1));
    assert_near(&y, &(over_rms(&exact, &[0, 2], 1e-5) * factor));
    LpNormalize::new().p(1).axes(&[1]).run(&x, &mut y)?;
    assert_near(&y, &(&exact / (mean(&exact.mapv(f64::abs), &[1]) * 4.0)));
    MeanVarianceNormalize::new().axes(&[0, 2]).run(&x, &mut y)?;
    assert_near(&y, &standardized(&exact, &[0, 2], 0.0));
    let lrn = Lrn::new(2).axis(2).even_window(EvenWindow::Torch);
    lrn.alpha(0.5).beta(0.6).bias(2.0).run(&x, &mut y)?;
    assert_near(&y, &lrn_of_two(&exact, 0.5, 0.6, 2.0));
    Ok(())
}

#[test]
fn norms_of_channels() -> Result {
    let (x, centre, spread) = (values(SHAPE, 0), [0.5_f32; 4], [4.0_f32; 4]);
    let (exact, mut y, mut used) = (wide(&x), like(&x), values(&[4], 0));
    GroupNorm::new(2).run(&x, &mut y)?;
    assert_near(&y, &in_groups(&exact, 2));
    InstanceNorm::new().run(&x, &mut y)?;
    assert_near(&y, &in_groups(&exact, 4));
    BatchNorm::new().used_variance(&mut used).run(&x, &mut y)?;
    assert_near(&y, &standardized(&exact, &[0, 2], 1e-5));
    assert_near(&used, &variance(&exact, &[0, 2]));
    BatchNorm::new().mean(&centre).variance(&spread).eps(0.0).run(&x, &mut y)?;
    assert_near(&y, &((exact - 0.5) / 2.0));
    Ok(())
}

#[test]
fn fused_adds() -> Result {
    let (mut x, mut residual) = (values(SHAPE, 0), values(SHAPE, 7));
    let (exact_sum, mut y, mut sum) = (&x + &residual, like(&x), like(&x));
    AddLayerNorm::new().run(&x, &residual, &mut y, &mut sum)?;
    AddRmsNorm::new().run_in_place(&mut x, &mut residual)?;
    assert!(sum == exact_sum && residual == exact_sum);
    assert_near(&y, &standardized(&wide(&sum), &[2], 1e-5));
    assert_near(&x, &over_rms(&wide(&sum), &[2], 1e-5));
    Ok(())
}

#[test]
fn a_row_is_normalized_from_its_parts() -> Result {
    let mut x = values(&[3, 37], 0);
    let exact = standardized(&wide(&x), &[1], 1e-5);
    let (mut means, mut variances) = (wide(&values(&[2, 3], 0)), wide(&values(&[2, 3], 0)));
    for (i, part) in [s![.., ..30], s![.., 30..]].into_iter().enumerate() {
        let rows = (means.index_axis_mut(Axis(0), i), variances.index_axis_mut(Axis(0), i));
        Moments::new().run(x.slice(part), rows.0, rows.1)?;
    }
    let (mut mean, mut variance) = ([0.0_f64; 3], [0.0_f64; 3]);
    MergeMoments::new().run(&means, &variances, &[30_i64, 7], &mut mean, &mut variance)?;
    Normalize::new().run_in_place(&mut x, &mean, &variance)?;
    assert_near(&x, &exact);
    Ok(())
}

#[test]
fn activations() -> Result {
    // The formulas at 0.6 and −0.8, in float64.
    let cases = [
        (Activation::Silu, [0.3873937837354772, -0.24802041509791004]),
        (Activation::Sigmoid, [0.6456563062257954, 0.31002551887238755]),
        (Activation::Tanh, [0.6_f64.tanh(), -0.8_f64.tanh()]),
        (Activation::Relu, [0.6, 0.0]),
        (Activation::LeakyRelu(0.25), [0.6, -0.2]),
        (Activation::Gelu, [0.43544812934995586, -0.16948431886671736]),
        (Activation::GeluTanh, [0.43541519923081473, -0.16956830856355187]),
    ];
    for (activation, exact) in cases {
        let mut x = ndarray::array![3.0_f32, -4.0];
        LpNormalize::new().activation(activation).run_in_place(&mut x)?;
        assert_near(&x, &ndarray::arr1(&exact).into_dyn());
    }
    Ok(())
}

#[test]
fn y_has_the_type_of_its_tensor() -> Result {
    let x = values(SHAPE, 0);
    let (halves, mut y) = (x.mapv(f16::from_f32), like(&x));
    RmsNorm::new().run(&halves, &mut y)?;
    assert_near(&y, &over_rms(&wide(&halves), &[2], 1e-5));

    let (mut y, tolerance) = (x.mapv(|_| bf16::NAN), tolerance("forward"));
    RmsNorm::new().run(&x, &mut y)?;
    let exact = over_rms(&wide(&x), &[2], 1e-5);
    let half_ulp = |y: f64| (y.abs().log2().floor() - 8.0).exp2();
    assert_within(&wide(&y), &exact, |y| tolerance * y.abs() + half_ulp(y));

    let refused = RmsNorm::new().run(&x, &mut wide(&x)).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidType);
    Ok(())
}

#[test]
fn results_are_described() -> Result {
    let x = values(SHAPE, 0).mapv(bf16::from_f32).reversed_axes();
    let y = Layout { dtype: DType::BF16, shape: vec![37, 4, 3], strides: vec![1, 37, 148] };
    assert_eq!(GroupNorm::new(2).describe(&x, "out")?, y);
    let rstd = GroupNorm::new(2).describe(&x, "rstd")?;
    assert_eq!((rstd.dtype, rstd.shape), (DType::F32, vec![37, 2]));
    assert!(GroupNorm::new(3).describe(&x, "rstd").is_err());
    assert!(GroupNorm::new(2).describe(&x, "out\0").is_err());
    Ok(())
}

#[test]
fn a_refused_call_has_the_librarys_message_and_writes_nothing() {
    let mut x = [3.0_f32, 4.0];
    let error = LayerNorm::new().weight(&[1.0_f32; 3]).run_in_place(&mut x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidValue);
    assert!(error.to_string().starts_with("layer_norm: weight has shape (3,)"), "{error}");
    assert_eq!(x, [3.0, 4.0]);
}
