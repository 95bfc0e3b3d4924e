// A call of one of the operators' methods, from its arguments to its results.
import { asNormkitError, fail, optionsOf } from "./errors.js";
import { deliveryOf, type Delivery, type Executor } from "./executor.js";
import { isGroup, Request } from "./request.js";
import type { Results } from "./results.js";
import { watch } from "./unchanged.js";

type Options = Readonly<Record<string, unknown>>;

/** Refuses a back end that has been disposed of. */
export type ExecutorFor = (operation: string) => Executor;

/** With lists and groups of its own, but the same tensors. */
function copyOf(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(copyOf);
  return isGroup(value) ? { ...value } : value;
}

function requestFor(executor: Executor, operation: string, x: unknown, options: Options): Request {
  const request = new Request(executor.core, executor.backend, operation);
  request.add(operation === "merge_moments" ? "means" : "x", x);
  for (const name in options) {
    // In this form, engines make the test and the look-up nearly free.
    if (!Object.prototype.hasOwnProperty.call(options, name)) continue;
    if (name === "out" || name === "output" || name === "encoder" || name === "pass") continue;
    request.addWithFields(name, options[name]);
  }
  const { out } = options;
  if (Array.isArray(out) && out.length === 2 && operation.startsWith("add_")) {
    return request.addWithFields("out[0]", out[0], true).add("out[1]", out[1], true).finish();
  }
  return request.addWithFields("out", out, true).finish();
}

function deliveryFor(
  { backend }: Executor,
  { operation, tensors }: Request,
  options: Options,
  isSynchronous: boolean,
): Delivery {
  const x = tensors[0];
  const isResident = x !== undefined && x.place !== "host";
  if (isResident && operation === "upload") {
    fail("invalid_value", operation, "x is resident already, but must be on the CPU");
  }
  const isBits = x?.Class === (Uint16Array as unknown);
  return deliveryOf(backend, operation, options, isResident, isBits, isSynchronous);
}

export async function call(
  executorFor: ExecutorFor,
  operation: string,
  x: unknown,
  given: unknown,
): Promise<Results> {
  try {
    const executor = executorFor(operation);
    const options = optionsOf(operation, "options", given);
    const request = requestFor(executor, operation, x, options);
    const results = executor.run(request, deliveryFor(executor, request, options, false));
    // Waiting for what is ready would take as long as a small call does.
    return results instanceof Promise ? await results : results;
  } catch (error) {
    throw asNormkitError(error, operation);
  }
}

/** The options are taken as they are now, but their tensors are read in each call. */
export function prepare(
  executorFor: ExecutorFor,
  operation: string,
  x: unknown,
  given: unknown,
): (other?: unknown, changes?: unknown) => Results {
  const options: Options = Object.fromEntries(
    Object.entries(optionsOf(operation, "options", given)).map(([name, value]) => [
      name,
      name === "encoder" || name === "pass" ? value : copyOf(value),
    ]),
  );
  const describe = (executor: Executor) => {
    const request = requestFor(executor, operation, x, options);
    const delivery = deliveryFor(executor, request, options, true);
    executor.prepare(request, delivery);
    return { request, delivery, isUnchanged: watch(request) };
  };
  let known: ReturnType<typeof describe>;
  try {
    known = describe(executorFor(operation));
  } catch (error) {
    throw asNormkitError(error, operation);
  }

  return (other = x, changes) => {
    try {
      const executor = executorFor(operation);
      if (other === x && changes === undefined) {
        if (!known.isUnchanged()) known = describe(executor);
        return executor.run(known.request, known.delivery);
      }
      const all =
        changes === undefined
          ? options
          : { ...options, ...optionsOf(operation, "options", changes) };
      const request = requestFor(executor, operation, other, all);
      return executor.run(request, deliveryFor(executor, request, all, true));
    } catch (error) {
      throw asNormkitError(error, operation);
    }
  };
}
