// The other tests mean something only if the judge refuses what is just out of bounds.
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge } from "./support/judge.js";

function stored(value) {
  const base64 = Buffer.from(Float64Array.of(value).buffer).toString("base64");
  return { dtype: "float64", shape: [1], base64 };
}

function accepts(backend, dtype, data, value) {
  const exact = { dtype, value: stored(value), rest: stored(0), scale: stored(1) };
  try {
    judge(backend, "y", { data, shape: [1], dtype }, exact);
    return true;
  } catch {
    return false;
  }
}

test("the judge draws the line at each documented bound", () => {
  for (const [backend, dtype, one, bound] of [
    ["wasm", "float64", Float64Array.of(1), 2e-15],
    ["wasm", "float32", Float32Array.of(1), 1e-6],
    ["webgpu", "float32", Float32Array.of(1), 4e-6],
    ["wasm", "float16", Uint16Array.of(0x3c00), 2 ** -11 + 1e-6],
    ["webgpu", "bfloat16", Uint16Array.of(0x3f80), 2 ** -8 + 4e-6],
  ]) {
    const margin = Math.min(bound / 10, 1e-7);
    assert.ok(accepts(backend, dtype, one, 1 + bound - margin), `${dtype} within`);
    assert.ok(!accepts(backend, dtype, one, 1 + bound + margin), `${dtype} beyond`);
  }
});

test("the judge wants a NaN exactly where one is due", () => {
  assert.ok(accepts("wasm", "float16", Uint16Array.of(0x7e00), NaN));
  assert.ok(!accepts("wasm", "float32", Float32Array.of(NaN), 1));
  assert.ok(!accepts("wasm", "float32", Float32Array.of(1), NaN));
});
