// Makes tensors and reads their elements, without normkit's help.
const ARRAYS = {
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  int64: BigInt64Array,
};

export function sizeOf(shape) {
  return shape.reduce((product, length) => product * length, 1);
}

export function float32(values, shape = [values.length]) {
  return { data: Float32Array.from(values), shape };
}

/** Varied values, the same each time. */
export function sample(shape, phase = 0) {
  const values = Array.from({ length: sizeOf(shape) }, (_, i) => Math.sin(i * 1.7 + phase) + 0.5);
  return float32(values, shape);
}

/** A fresh copy of a tensor of the case file. Anything else is returned as it is. */
export function decode(value) {
  if (value?.base64 === undefined) return value;
  const { base64, ...layout } = value;
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return { data: new ARRAYS[layout.dtype](bytes.buffer), ...layout };
}

export function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
}

function fromBits(bits, fractionBits) {
  const highest = 2 ** (15 - fractionBits) - 1;
  const exponent = (bits & 0x7fff) >> fractionBits;
  const fraction = (bits % 2 ** fractionBits) / 2 ** fractionBits;
  const sign = bits & 0x8000 ? -1 : 1;
  if (exponent === highest) return fraction === 0 ? sign * Infinity : NaN;
  return sign * (fraction + Math.sign(exponent)) * 2 ** (Math.max(exponent, 1) - (highest >> 1));
}

/** Where in `data` each element lies, in row-major order. */
export function placesOf({ data, shape, strides, byteOffset = 0 }) {
  const steps = strides ?? shape.map((_, axis) => sizeOf(shape.slice(axis + 1)));
  return shape.reduce(
    (starts, length, axis) =>
      starts.flatMap((start) => Array.from({ length }, (_, i) => start + i * steps[axis])),
    [byteOffset / data.BYTES_PER_ELEMENT],
  );
}

/** In row-major order. */
export function valuesOf(tensor) {
  const stored = placesOf(tensor).map((place) => tensor.data[place]);
  if (!(tensor.data instanceof Uint16Array)) return stored;
  return stored.map((bits) => fromBits(bits, tensor.dtype === "float16" ? 10 : 7));
}

/** The elements of `data` that are not the tensor's. */
export function paddingOf(tensor) {
  const places = new Set(placesOf(tensor));
  return tensor.data.filter((_, place) => !places.has(place));
}
