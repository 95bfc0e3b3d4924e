// The suite that every back end runs, in a page or in Node.
import accuracy from "./accuracy.js";
import badInput from "./bad-input.js";
import buffers from "./buffers.js";
import epilogue from "./epilogue.js";
import faults from "./faults.js";
import float16 from "./float16.js";
import kernels from "./kernels.js";
import leaks from "./leaks.js";
import neighbours from "./neighbours.js";
import onnx from "./onnx.js";
import outputs from "./outputs.js";
import recording from "./recording.js";
import repeats from "./repeats.js";
import resident from "./resident.js";
import types from "./types.js";

/**
 * Maps names to checks. `target` is `{ backend, share }`; see accuracy.js for the share.
 * A check gets `{ nk, cases, requestDevice }`: the open back end, the case file's contents, and a
 * function that gives a new GPUDevice with default limits.
 */
export function checksFor(target) {
  const checks = new Map();
  const groups = [
    accuracy,
    epilogue,
    neighbours,
    onnx,
    types,
    float16,
    kernels,
    outputs,
    buffers,
    // These compile many shaders, and turn on no feature of a device.
    ...(target.share > 0 ? [] : [resident, repeats, recording]),
    badInput,
    leaks,
    faults,
  ];
  for (const group of groups) group((name, check) => checks.set(name, check), target);
  return checks;
}
