//! Runs a model with one float32 input and output in ONNX Runtime, with normkit's plug-in.

use std::error::Error;

use ort::session::Session;
use ort::value::Tensor;

const PROVIDER: &str = "NormkitExecutionProvider";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let [_, runtime, plug_in, model] = &arguments[..] else {
        return Err("give libonnxruntime.so, libnormkit_onnxruntime.so and MODEL.onnx".into());
    };
    let environment = ort::init_from(runtime)?.build()?;
    environment.register_ep_library(PROVIDER, plug_in)?;
    let devices = environment.devices().filter(|device| device.ep().is_ok_and(|ep| ep == PROVIDER));
    let mut session = Session::builder(&environment)?
        // This pass comes before the plug-in, and takes for a LayerNorm what only looks like one.
        .with_disabled_optimizers("LayerNormFusionL1")?
        .with_devices(devices, None)?
        .commit_from_file(model)?;

    let shape = session.inputs()[0].dtype().tensor_shape().ok_or("the input is no tensor")?.clone();
    let values: Vec<f32> = (0..shape.num_elements()).map(|i| 1e7 + i as f32).collect();
    let outputs = session.run(ort::inputs![Tensor::from_array((shape, values))?])?;
    for y in outputs[0].try_extract_tensor::<f32>()?.1 {
        println!("{y}");
    }
    Ok(())
}
