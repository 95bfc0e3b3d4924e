// As much of the Protocol Buffers wire format as an ONNX model needs. Each function gives a field.
const WireType = { varint: 0, delimited: 2, fixed32: 5 };

function varint(value: number): number[] {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(value));
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return [...bytes, Number(rest)];
}

function tag(field: number, wireType: number): number[] {
  return varint(field * 8 + wireType);
}

export function integer(field: number, value: number): Uint8Array {
  return Uint8Array.from([...tag(field, WireType.varint), ...varint(value)]);
}

export function float(field: number, value: number): Uint8Array {
  const bytes = new Uint8Array(Float32Array.of(value).buffer);
  return Uint8Array.from([...tag(field, WireType.fixed32), ...bytes]);
}

/** Raw bytes, or the fields of a nested message. */
export function nested(field: number, ...parts: Uint8Array[]): Uint8Array {
  const length = parts.reduce((total, part) => total + part.length, 0);
  const head = Uint8Array.from([...tag(field, WireType.delimited), ...varint(length)]);
  return Buffer.concat([head, ...parts]);
}

export function text(field: number, value: string): Uint8Array {
  return nested(field, Buffer.from(value));
}
