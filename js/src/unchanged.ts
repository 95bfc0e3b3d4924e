// Lets a prepared call keep its request, for as long as its tensors are what they were.
import { isDestroyed, type Elements, type Fields, type GivenTensor } from "./given.js";
import type { Request } from "./request.js";

function isSameList(now: unknown, before: readonly number[] | undefined): boolean {
  if (before === undefined) return now === undefined;
  if (!Array.isArray(now) || now.length !== before.length) return false;
  for (let i = 0; i < before.length; i++) if (now[i] !== before[i]) return false;
  return true;
}

function watchTensor(tensor: GivenTensor): () => boolean {
  const value = tensor.value as Fields;
  // One of onnxruntime-web may have moved, and then throws when it is read.
  if (value.shape === undefined) return () => false;
  const { data, buffer, dtype, byteOffset, destroyed } = value;
  const [shape, strides] = [tensor.shape.slice(), tensor.strides?.slice()];
  const array = data as Elements | undefined;
  const length = array?.length;
  return () =>
    value.data === data &&
    // An array's length changes when its buffer is transferred or resized.
    (array === undefined
      ? value.buffer === buffer && value.destroyed === destroyed && !isDestroyed(tensor.memory)
      : array.length === length) &&
    value.dtype === dtype &&
    value.byteOffset === byteOffset &&
    isSameList(value.shape, shape) &&
    isSameList(value.strides, strides);
}

/** Gives a test of whether the request's tensors would still be described as they are now. */
export function watch({ tensors }: Request): () => boolean {
  const tests = tensors.flatMap((tensor) => (tensor ? [watchTensor(tensor)] : []));
  return () => {
    for (const test of tests) if (!test()) return false;
    return true;
  };
}
