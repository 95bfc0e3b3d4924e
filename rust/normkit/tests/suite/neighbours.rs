//! A norm's neighbours, and saved and running statistics.

use half::bf16;
use ndarray::{Array2, ArrayD, array};
use normkit::*;

use crate::oracle::*;

const SHAPE: &[usize] = &[2, 4, 6];

#[test]
fn operands_have_offsets_and_activations() -> Result {
    let (x, gate, shift) = (values(SHAPE, 0), values(&[2, 1, 6], 1), values(&[6], 2));
    let mut y = like(&x);
    RmsNorm::new()
        .x_scale(&shift)
        .scale(Operand::new(&gate).offset(-1.0).activation(Activation::LeakyRelu(0.25)))
        .shift(Operand::new(&shift).activation(Activation::Tanh))
        .shift(&shift)
        .run(&x, &mut y)?;
    let scale = (wide(&gate) - 1.0).mapv(|gate| gate.max(gate / 4.0));
    assert_near(&y, &(over_rms(&(wide(&x) * wide(&shift)), &[2], 1e-5) * scale + wide(&shift)));

    let steep = Operand::new(&gate).activation(Activation::LeakyRelu(0.5));
    let norm = GroupNorm::new(2).scale(steep).activation(Activation::LeakyRelu(0.25));
    assert_eq!(norm.run(&x, &mut y).unwrap_err().kind(), ErrorKind::InvalidValue);
    Ok(())
}

#[test]
fn a_rope_pairs_halves_or_neighbours() -> Result {
    let x = array![[1.0_f32, -1.0, 1.0, 1.0]];
    let (cos, sin) = (array![[1.0_f32, 1.0], [0.0, 1.0]], array![[0.0_f32, 0.0], [1.0, 0.0]]);
    let rope = Rope::new(&cos, &sin).positions(&[1_i32]);
    let mut y = x.clone();
    RmsNorm::new().eps(0.0).rope(rope).run(&x, &mut y)?;
    assert_eq!(y, array![[-1.0, -1.0, 1.0, 1.0]]);
    RmsNorm::new().eps(0.0).rope(rope.interleaved()).run(&x, &mut y)?;
    assert_eq!(y, array![[1.0, 1.0, 1.0, 1.0]]);
    Ok(())
}

#[test]
fn the_outputs_types_choose_how_to_quantize() -> Result {
    let x = Array2::from_shape_fn((1, 40), |(_, column)| [-2.0_f32, 2.0][column % 2]);
    let (mut values, mut y) = (x.mapv(|_| F8E4M3(0)), x.mapv(|_| bf16::ZERO));
    let mut scales = array![[F8E8M0(0), F8E8M0(0)]];
    let quantize = Quantize::blocks(32, &mut scales).min_amax(448.0).unquantized(&mut y);
    LayerNorm::new().quantize(quantize).run(&x, &mut values)?;
    assert_eq!(scales, array![[F8E8M0(127), F8E8M0(127)]]);
    assert_eq!([values[[0, 0]], values[[0, 39]]], [F8E4M3(0xB8), F8E4M3(0x38)]);
    assert_eq!(y[[0, 1]], bf16::ONE);

    let mut values = [F8E5M2(0); 2];
    LpNormalize::new().quantize(Quantize::given(&[0.25_f32])).run(&[0.0_f32, 5.0], &mut values)?;
    assert_eq!(values, [F8E5M2(0), F8E5M2(0x44)]);
    assert_eq!(RmsNorm::new().describe(&x, "values")?.dtype, DType::F8E4M3);
    let refusal = RmsNorm::new().quantize(Quantize::given(&[1.0_f32])).run_in_place(&mut [1.0_f32]);
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidType);
    Ok(())
}

#[test]
fn a_gated_add_has_every_gradient() -> Result {
    let (x, gate, dy) = ([-2.0_f32, 2.0], [1.0_f32, 3.0], [1.0_f32; 2]);
    let [mut y, mut sum, mut dx, mut dgate, mut dresidual, mut dshift] = [[0.0_f32; 2]; 6];
    let mut rstd = [0.0_f64];
    let norm = AddRmsNorm::new().eps(0.0).x_scale(&gate).rstd(&mut rstd);
    norm.run(&x, &[0.0_f32, -4.0], &mut y, &mut sum)?;
    AddRmsNormBackward::new()
        .eps(0.0)
        .saved_rstd(&rstd)
        .x_scale(&gate)
        .shift(&gate)
        .addend(&x)
        .dx(&mut dx)
        .dx_scale(&mut dgate)
        .dresidual(&mut dresidual)
        .dshift(&mut dshift)
        .run(&dy, &sum)?;
    assert_eq!([dx, dgate, dresidual, dshift], [[0.5, 1.5], [-1.0, 1.0], [0.5, 0.5], dy]);
    Ok(())
}

#[test]
fn running_statistics_move_by_the_momentum() -> Result {
    let x = values(SHAPE, 0);
    let [mut running_mean, mut running_variance] =
        [(); 2].map(|()| ArrayD::from_elem(vec![4], 1.0));
    BatchNorm::new()
        .running_mean(&mut running_mean)
        .running_variance(&mut running_variance)
        .momentum(0.25)
        .run(&x, &mut like(&x))?;
    assert_near(&running_mean, &(mean(&wide(&x), &[0, 2]) / 4.0 + 0.75));
    assert_near(&running_variance, &(variance(&wide(&x), &[0, 2]) * (12.0 / 11.0) / 4.0 + 0.75));
    Ok(())
}
