//! Each gradient's builder, against central differences of the oracle.

use ndarray::ArrayD;
use normkit::*;

use crate::oracle::*;

const SHAPE: &[usize] = &[2, 4, 5];

/// `found` is the gradient at `x` of Σ dy · `formula`(x).
#[track_caller]
fn assert_gradient(
    found: &ArrayD<f32>,
    x: &ArrayD<f32>,
    formula: impl Fn(&ArrayD<f64>) -> ArrayD<f64>,
) {
    const STEP: f64 = 1e-5;
    let exact = ArrayD::from_shape_fn(x.shape(), |at| {
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut x = wide(x);
            x[&at] += step;
            (formula(&x) * wide(&dy())).sum()
        });
        (above - below) / (2.0 * STEP)
    });
    let tolerance = tolerance("gradient");
    assert_within(&wide(found), &exact, |exact| tolerance * exact.abs().max(1.0));
}

fn dy() -> ArrayD<f32> {
    values(SHAPE, 50)
}

#[test]
fn of_the_parameters() -> Result {
    let (x, weight) = (values(SHAPE, 0), values(&[5], 1));
    let (mut dweight, mut dbias) = (like(&weight), like(&weight));
    LayerNormBackward::new()
        .weight(&weight)
        .dweight(&mut dweight)
        .dbias(&mut dbias)
        .run(&dy(), &x)?;
    let normalized = standardized(&wide(&x), &[2], 1e-5);
    assert_gradient(&dweight, &weight, |weight| &normalized * weight);
    assert_gradient(&dbias, &weight, |bias| &normalized + bias);
    Ok(())
}

#[test]
fn of_x() -> Result {
    let (x, dy) = (values(SHAPE, 0), dy());
    let mut dx = like(&x);
    LayerNormBackward::new().dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| standardized(x, &[2], 1e-5));
    RmsNormBackward::new().dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| over_rms(x, &[2], 1e-5));
    AddLayerNormBackward::new().dsum(&dy).dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| standardized(x, &[2], 1e-5) + x);
    AddRmsNormBackward::new().dsum(&dy).dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| over_rms(x, &[2], 1e-5) + x);
    GroupNormBackward::new(2).dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| in_groups(x, 2));
    InstanceNormBackward::new().dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| in_groups(x, 4));
    BatchNormBackward::new().dx(&mut dx).run(&dy, &x)?;
    assert_gradient(&dx, &x, |x| standardized(x, &[0, 2], 1e-5));
    LpNormalizeBackward::new().run(&dy, &x, &mut dx)?;
    assert_gradient(&dx, &x, |x| over_rms(x, &[2], 0.0) / 5.0_f64.sqrt());
    let lrn = LrnBackward::new(2).axis(2).even_window(EvenWindow::Torch).alpha(0.5);
    lrn.run(&dy, &x, &mut dx)?;
    assert_gradient(&dx, &x, |x| lrn_of_two(x, 0.5, 0.75, 1.0));
    let given = ArrayD::from_elem(&SHAPE[..2], 4.0_f32);
    NormalizeBackward::new().eps(0.0).dx(&mut dx).run(&dy, &x, &given, &given)?;
    assert_gradient(&dx, &x, |x| (x - 4.0) / 2.0);
    Ok(())
}
