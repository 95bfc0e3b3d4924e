//! A builder for each row of the library's table of operators, which holds the defaults.

use crate::call::{Call, Value, name};
use crate::{
    Activation, EvenWindow, Layout, Operand, Quantize, Result, Rope, Tensor, TensorMut, ThreadPool,
};

/// The method for one optional argument.
macro_rules! setter {
    (input $name:ident) => {
        #[doc = concat!("Gives the input `", stringify!($name), "`.")]
        pub fn $name(mut self, $name: impl Into<Tensor<'a>>) -> Self {
            self.0.input(name!($name), $name.into());
            self
        }
    };
    (output $name:ident) => {
        #[doc = concat!("Also writes `", stringify!($name), "`.")]
        pub fn $name(mut self, $name: impl Into<TensorMut<'a>>) -> Self {
            self.0.output(name!($name), $name.into());
            self
        }
    };
    (option axes) => {
        /// The axes that are normalized together, counted from the end if negative.
        pub fn axes(mut self, axes: &[isize]) -> Self {
            self.0.set(c"axis", Value::Ints(axes.iter().map(|&axis| axis as i64).collect()));
            self
        }
    };
    (option axis) => {
        /// The axis of the channels, by default 1.
        pub fn axis(mut self, axis: isize) -> Self {
            self.0.set(c"axis", Value::Int(axis as i64));
            self
        }
    };
    (option p) => {
        /// The norm: 1, or by default 2.
        pub fn p(mut self, p: u32) -> Self {
            self.0.set(c"p", Value::Int(p.into()));
            self
        }
    };
    (option even_window) => {
        /// By default ONNX's.
        pub fn even_window(mut self, side: EvenWindow) -> Self {
            self.0.set(c"even_window", Value::Choice(side.name()));
            self
        }
    };
    (option activation) => {
        /// What the norm applies after any scale and shift.
        pub fn activation(mut self, activation: Activation) -> Self {
            self.0.set(c"activation", Value::Activation(Some(activation)));
            self
        }
    };
    (option rope) => {
        /// Rotates pairs of columns, after the activation.
        pub fn rope(mut self, rope: Rope<'a>) -> Self {
            rope.join(&mut self.0);
            self
        }
    };
    (option quantize) => {
        /// Makes `out` the quantized values.
        pub fn quantize(mut self, quantize: Quantize<'a>) -> Self {
            quantize.join(&mut self.0);
            self
        }
    };
    (operand $name:ident) => {
        #[doc = concat!("Gives the [`Operand`] `", stringify!($name), "`.")]
        pub fn $name(mut self, $name: impl Into<Operand<'a>>) -> Self {
            let names = [name!($name), name!($name _offset), name!($name _activation)];
            $name.into().join(&mut self.0, names);
            self
        }
    };
    (option $name:ident) => {
        #[doc = concat!("Sets the formula's `", stringify!($name), "`.")]
        pub fn $name(mut self, $name: f64) -> Self {
            self.0.set(name!($name), Value::Double($name));
            self
        }
    };
}

/// `Builder = op(required option): (inputs) -> (outputs)`, then the tensor that has y's type if
/// that may differ from x's, the inputs that outputs can replace, and the optional arguments.
macro_rules! operators {
    ($(
        $(#[$doc:meta])*
        $Builder:ident = $op:ident($($count:ident)?): ($($input:ident),+) -> ($($output:ident),*)
        $(as $y:ident)? $(, in place ($($replaced:ident => $by:ident),+ $(; $($kept:ident),+)?))?
        { $($kind:ident $($optional:ident)+),* }
    )*) => {$(
        $(#[$doc])*
        #[must_use = "nothing happens until it is run"]
        pub struct $Builder<'a>(Call<'a>);

        #[allow(clippy::new_without_default, reason = "only some builders could have it")]
        impl<'a> $Builder<'a> {
            /// With every option at its default.
            pub fn new($($count: usize)?) -> Self {
                #[allow(unused_mut)]
                let mut call = Call::new(name!($op));
                $(call.set(name!($count), Value::Int($count.try_into().unwrap_or(i64::MAX)));)?
                Self(call)
            }

            $($(setter!($kind $optional);)+)*

            /// Runs on these threads rather than normkit's own.
            pub fn pool(mut self, pool: &'a dyn ThreadPool) -> Self {
                self.0.pool = Some(pool);
                self
            }

            /// Checks the arguments, and then writes the outputs.
            pub fn run(
                mut self,
                $($input: impl Into<Tensor<'a>>,)+
                $($output: impl Into<TensorMut<'a>>,)*
            ) -> Result {
                $(self.0.input(name!($input), $input.into());)+
                $(self.0.output(name!($output), $output.into());)*
                $(self.0.take_dtype_from(name!($y));)?
                self.0.run()
            }

            $(
                /// As `run`, with outputs written over inputs:
                $(#[doc = concat!("`", stringify!($replaced), "` becomes `", stringify!($by), "`.")])+
                pub fn run_in_place(
                    mut self,
                    $($replaced: impl Into<TensorMut<'a>>,)+
                    $($($kept: impl Into<Tensor<'a>>,)+)?
                ) -> Result {
                    $($(self.0.input(name!($kept), $kept.into());)+)?
                    $(self.0.in_place([name!($replaced), name!($by)], $replaced.into());)+
                    self.0.run()
                }
            )?

            /// The layout that the output of this name would have, for these inputs.
            pub fn describe(
                mut self,
                $($input: impl Into<Tensor<'a>>,)+
                output: &str,
            ) -> Result<Layout> {
                $(self.0.input(name!($input), $input.into());)+
                self.0.describe(output)
            }
        }
    )*};
}

operators! {
    /// x / max(‖x‖ₚ, eps), and 0 where that divisor is 0. By default over the last axis, with eps 0.
    LpNormalize = lp_normalize(): (x) -> (out) as out, in place (x => out)
        { option p axes eps activation,
          operand scale shift, option quantize }
    /// (x − mean) / √(variance + eps) · weight + bias. By default over the last axis, with eps 1e-5.
    LayerNorm = layer_norm(): (x) -> (out) as out, in place (x => out)
        { input weight bias, output mean rstd, option axes eps activation,
          operand x_scale scale shift, option rope quantize }
    /// x / √(mean(x²) + eps) · (weight + weight_offset), with [`LayerNorm`]'s defaults.
    RmsNorm = rms_norm(): (x) -> (out) as out, in place (x => out)
        { input weight, output rstd, option axes eps weight_offset activation,
          operand x_scale scale shift, option rope quantize }
    /// sum = x · x_scale + residual, and its [`LayerNorm`].
    AddLayerNorm = add_layer_norm(): (x, residual) -> (out, sum) as out,
        in place (x => out, residual => sum)
        { input weight bias, output mean rstd, option axes eps activation,
          operand x_scale scale shift, option quantize }
    /// sum = x · x_scale + residual, and its [`RmsNorm`].
    AddRmsNorm = add_rms_norm(): (x, residual) -> (out, sum) as out,
        in place (x => out, residual => sum)
        { input weight, output rstd, option axes eps weight_offset activation,
          operand x_scale scale shift, option quantize }
    /// [`LayerNorm`] over each group of channels of each sample. x is (N, C, …).
    GroupNorm = group_norm(groups): (x) -> (out) as out, in place (x => out)
        { input weight bias, output mean rstd, option eps activation,
          operand scale shift }
    /// [`LayerNorm`] over each channel of each sample. x is (N, C, …).
    InstanceNorm = instance_norm(): (x) -> (out) as out, in place (x => out)
        { input weight bias, output mean rstd, option eps activation,
          operand scale shift }
    /// [`LayerNorm`] over each channel of the batch, or from a given mean and variance. Running
    /// statistics move by `momentum`, by default 0.1.
    BatchNorm = batch_norm(): (x) -> (out) as out, in place (x => out)
        { input mean variance weight bias, output used_mean used_variance, option eps activation,
          operand scale shift, output running_mean running_variance, option momentum }
    /// (x − mean) / (√variance + 1e-9). By default over axes 0, 2 and 3.
    MeanVarianceNormalize = mean_variance_normalize(): (x) -> (out) as out, in place (x => out)
        { option axes activation,
          operand scale shift }
    /// x / (bias + alpha / size · Σx²)^beta, over `size` neighbouring channels. By default bias is
    /// 1, alpha 1e-4 and beta 0.75.
    Lrn = lrn(size): (x) -> (out), in place (x => out)
        { option alpha beta bias axis even_window }
    /// [`LayerNorm`] from a given mean and variance.
    Normalize = normalize(): (x, mean, variance) -> (out) as out,
        in place (x => out; mean, variance)
        { input weight bias, output rstd, option axes eps activation,
          operand scale shift }
    /// The mean, and the variance divided by N. By default over the last axis.
    Moments = moments(): (x) -> (mean, variance) { option axes }
    /// The moments of a whole from those of its parts, which are stacked on axis 0.
    MergeMoments = merge_moments(): (means, variances, counts) -> (mean, variance) {}

    /// The gradient of [`LpNormalize`].
    LpNormalizeBackward = lp_normalize_backward(): (dy, x) -> (dx) as dy
        { option p axes eps activation,
          operand scale shift, output dscale dshift }
    /// The gradient of [`Lrn`].
    LrnBackward = lrn_backward(size): (dy, x) -> (dx) { option alpha beta bias axis even_window }
    /// The gradients of [`LayerNorm`]. Only those that are asked for are computed.
    LayerNormBackward = layer_norm_backward(): (dy, x) -> () as dy
        { input weight bias, output dx dweight dbias, option axes eps activation,
          operand x_scale scale shift, option rope, input saved_mean saved_rstd,
          output dx_scale dscale dshift }
    /// The gradients of [`RmsNorm`].
    RmsNormBackward = rms_norm_backward(): (dy, x) -> () as dy
        { input weight, output dx dweight, option axes eps weight_offset activation,
          operand x_scale scale shift, option rope, input saved_rstd,
          output dx_scale dscale dshift }
    /// The gradients of [`AddLayerNorm`]. Without `x_scale`, dx is the residual's too.
    AddLayerNormBackward = add_layer_norm_backward(): (dy, sum) -> () as dy
        { input dsum weight bias, output dx dweight dbias, option axes eps activation,
          operand x_scale scale shift, input saved_mean saved_rstd addend,
          output dx_scale dscale dshift dresidual }
    /// The gradients of [`AddRmsNorm`]. Without `x_scale`, dx is the residual's too.
    AddRmsNormBackward = add_rms_norm_backward(): (dy, sum) -> () as dy
        { input dsum weight, output dx dweight, option axes eps weight_offset activation,
          operand x_scale scale shift, input saved_rstd addend,
          output dx_scale dscale dshift dresidual }
    /// The gradients of [`GroupNorm`].
    GroupNormBackward = group_norm_backward(groups): (dy, x) -> () as dy
        { input weight bias, output dx dweight dbias, option eps activation,
          operand scale shift, input saved_mean saved_rstd, output dscale dshift }
    /// The gradients of [`InstanceNorm`].
    InstanceNormBackward = instance_norm_backward(): (dy, x) -> () as dy
        { input weight bias, output dx dweight dbias, option eps activation,
          operand scale shift, input saved_mean saved_rstd, output dscale dshift }
    /// The gradients of [`BatchNorm`]. A given mean and variance are constants.
    BatchNormBackward = batch_norm_backward(): (dy, x) -> () as dy
        { input mean variance weight bias, output dx dweight dbias, option eps activation,
          operand scale shift, input saved_mean saved_variance, output dscale dshift }
    /// The gradients of [`Normalize`], and the sums that a group split over devices exchanges.
    NormalizeBackward = normalize_backward(): (dy, x, mean, variance) -> () as dy
        { input weight bias g_mean gx_mean, output dx dweight dbias g_sum gx_sum,
          option axes eps activation,
          operand scale shift, output dscale dshift }
}
