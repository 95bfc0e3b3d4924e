// The suite that every back end runs, in a page or in Node.
import accuracy from "./accuracy.js";
import badInput from "./bad-input.js";
import buffers from "./buffers.js";
import epilogue from "./epilogue.js";
import faults from "./faults.js";
import kernels from "./kernels.js";
import leaks from "./leaks.js";
import onnx from "./onnx.js";
import outputs from "./outputs.js";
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
    onnx,
    types,
    kernels,
    outputs,
    buffers,
    badInput,
    leaks,
    faults,
  ];
  for (const group of groups) group((name, check) => checks.set(name, check), target);
  return checks;
}
