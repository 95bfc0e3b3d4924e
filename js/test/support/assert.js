// Assertions that work in a page too, where there is no node:assert.
import { NormkitError } from "normkit";

export function ok(condition, message) {
  if (!condition) throw new Error(message);
}

function show(value) {
  return JSON.stringify(value, (_, part) => {
    if (ArrayBuffer.isView(part)) return Array.from(part);
    return typeof part === "number" && !Number.isFinite(part) ? String(part) : part;
  });
}

/** For plain data. A typed array equals an array of the same numbers. */
export function equal(actual, expected, what = "the value") {
  const [found, wanted] = [show(actual), show(expected)];
  ok(found === wanted, `${what} is ${found}, but should be ${wanted}`);
}

/** `message` is the whole message, or a pattern. */
export async function rejects(promise, code, message) {
  const error = await promise.then(
    () => "no error",
    (reason) => reason,
  );
  const fits = (text) => (message instanceof RegExp ? message.test(text) : message === text);
  ok(
    error instanceof NormkitError && error.code === code && fits(error.message),
    `expected ${code} (${message}), but got ${error.code ?? "no code"} (${error})`,
  );
}

/** Says which case failed. */
export async function about(name, act) {
  try {
    await act();
  } catch (error) {
    throw new Error(`${name}: ${error.message}`, { cause: error });
  }
}
