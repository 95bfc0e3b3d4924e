// What each back end is documented to do. It must refuse the rest.
export const METHODS = [
  "lpNormalize",
  "layerNorm",
  "lrn",
  "normalize",
  "moments",
  "mergeMoments",
  "rmsNorm",
  "addLayerNorm",
  "addRmsNorm",
  "groupNorm",
  "instanceNorm",
  "batchNorm",
  "meanVarianceNormalize",
];

export function hasMethod(backend, method) {
  return backend !== "webgl" || ["lpNormalize", "layerNorm", "lrn", "normalize"].includes(method);
}

export function hasNode(backend, opType) {
  return backend !== "webgl" || ["LpNormalization", "LayerNormalization", "LRN"].includes(opType);
}

export function hasType(backend, dtype) {
  return backend === "wasm" || (backend === "webgpu" ? dtype !== "float64" : dtype === "float32");
}

/** What messages call a method. */
export function operatorOf(method) {
  return method.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
