// Writes a graph as an ONNX model. The numbers are those of the fields in onnx.proto.
import { materialize, type Input } from "../shared/problem.js";
import { float, integer, nested, text } from "./protobuf.js";

export const CONTRIB = "com.microsoft";

export interface Node {
  readonly type: string;
  readonly domain?: string;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly integers?: Readonly<Record<string, number>>;
  readonly floats?: Readonly<Record<string, number>>;
}

export interface Graph {
  readonly nodes: readonly Node[];
  readonly opset: number;
  /** That of every input and output. */
  readonly like: Pick<Input, "shape" | "dtype">;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  /** Weights are constants, as in a real model, so that the runtime can prepare them once. */
  readonly constants: Readonly<Record<string, Input | undefined>>;
}

const IR_VERSION = 10;
const ElementType = { float32: 1, float16: 10 };
const AttributeType = { float: 1, integer: 2 };

function nodeFields({ type, domain = "", inputs, outputs, integers = {}, floats = {} }: Node) {
  return [
    ...inputs.map((name) => text(1, name)),
    ...outputs.map((name) => text(2, name)),
    text(4, type),
    ...Object.entries(floats).map(([name, value]) =>
      nested(5, text(1, name), float(2, value), integer(20, AttributeType.float)),
    ),
    ...Object.entries(integers).map(([name, value]) =>
      nested(5, text(1, name), integer(3, value), integer(20, AttributeType.integer)),
    ),
    text(7, domain),
  ];
}

function tensorFields(name: string, input: Input) {
  return [
    ...input.shape.map((length) => integer(1, length)),
    integer(2, ElementType[input.dtype]),
    text(8, name),
    nested(9, new Uint8Array(materialize(input).buffer)),
  ];
}

function valueInfoFields(name: string, { shape, dtype }: Graph["like"]) {
  const dimensions = shape.map((length) => nested(1, integer(1, length)));
  const tensorType = nested(1, integer(1, ElementType[dtype]), nested(2, ...dimensions));
  return [text(1, name), nested(2, tensorType)];
}

export function encodeModel({ nodes, opset, like, inputs, outputs, constants }: Graph): Uint8Array {
  const graphFields = [
    ...nodes.map((node) => nested(1, ...nodeFields(node))),
    text(2, "workload"),
    ...Object.entries(constants).flatMap(([name, input]) =>
      input ? [nested(5, ...tensorFields(name, input))] : [],
    ),
    ...inputs.map((name) => nested(11, ...valueInfoFields(name, like))),
    ...outputs.map((name) => nested(12, ...valueInfoFields(name, like))),
  ];
  return Buffer.concat([
    integer(1, IR_VERSION),
    nested(7, ...graphFields),
    nested(8, text(1, ""), integer(2, opset)),
    nested(8, text(1, CONTRIB), integer(2, 1)),
  ]);
}
