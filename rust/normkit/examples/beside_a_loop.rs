//! Times LayerNorm and RMSNorm on one thread, beside the loops that a Rust runtime would write.

use std::hint::black_box;
use std::time::{Duration, Instant};

use normkit::{LayerNorm, Result, RmsNorm, Tensor, TensorMut};

const EPS: f32 = 1e-5;

fn layer_norm_loop(x: &[f32], weight: &[f32], y: &mut [f32]) {
    let width = weight.len();
    for (x, y) in x.chunks_exact(width).zip(y.chunks_exact_mut(width)) {
        let mean = x.iter().sum::<f32>() / width as f32;
        let variance = x.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / width as f32;
        let rstd = (variance + EPS).sqrt().recip();
        for ((y, x), weight) in y.iter_mut().zip(x).zip(weight) {
            *y = (x - mean) * rstd * weight;
        }
    }
}

fn rms_norm_loop(x: &[f32], weight: &[f32], y: &mut [f32]) {
    let width = weight.len();
    for (x, y) in x.chunks_exact(width).zip(y.chunks_exact_mut(width)) {
        let rstd = (x.iter().map(|x| x * x).sum::<f32>() / width as f32 + EPS).sqrt().recip();
        for ((y, x), weight) in y.iter_mut().zip(x).zip(weight) {
            *y = x * rstd * weight;
        }
    }
}

/// The least time of one call, in microseconds, over batches that outlast the clock's own cost.
fn best_time(elements: usize, mut call: impl FnMut() -> Result) -> Result<f64> {
    let batch = (100_000 / elements).max(1);
    let mut best = Duration::MAX;
    for _ in 0..200 {
        let start = Instant::now();
        (0..batch).try_for_each(|_| call())?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64() * 1e6 / batch as f64)
}

fn compare(
    name: &str,
    plain: fn(&[f32], &[f32], &mut [f32]),
    ours: fn(Tensor, &[f32], TensorMut) -> Result,
) -> Result {
    for shape in [[1, 128], [1, 768], [1, 4096], [128, 768], [512, 4096]] {
        let count = shape[0] * shape[1];
        let x: Vec<f32> = (0..count).map(|i| (i as f32).sin()).collect();
        let weight = vec![1.5; shape[1]];
        let (mut y, mut plain_y) = (vec![0.0_f32; count], vec![0.0; count]);
        let plain_time = best_time(count, || {
            plain(black_box(&x), &weight, black_box(&mut plain_y));
            Ok(())
        })?;
        let time = best_time(count, || {
            ours(Tensor::new(&x, &shape)?, &weight, TensorMut::new(&mut y, &shape)?)
        })?;
        assert!(y.iter().zip(&plain_y).all(|(a, b)| (a - b).abs() < 1e-3), "the two disagree");
        let ratio = plain_time / time;
        println!("{name} {shape:?}: loop {plain_time:.2} µs, normkit {time:.2} µs, {ratio:.1}×");
    }
    Ok(())
}

fn main() -> Result {
    normkit::set_num_threads(1)?;
    compare("layer_norm", layer_norm_loop, |x, weight, y| {
        LayerNorm::new().weight(weight).run(x, y)
    })?;
    compare("rms_norm", rms_norm_loop, |x, weight, y| RmsNorm::new().weight(weight).run(x, y))
}
