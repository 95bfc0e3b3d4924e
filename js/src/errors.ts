/** In the order of the core's numbers, which start at 1. */
export const ERROR_CODES = [
  "invalid_type",
  "invalid_value",
  "out_of_memory",
  "unavailable",
  "device_failure",
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

/** What every call rejects with. Bad input is found before any output is written. */
export class NormkitError extends Error {
  override readonly name = "NormkitError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function fail(code: ErrorCode, operation: string, message: string): never {
  throw new NormkitError(code, `${operation}: ${message}`);
}

/** What to call a value in a message. */
export function describe(value: unknown): string {
  if (typeof value === "string") return `'${value}'`;
  if (typeof value === "function") return "a function";
  if (typeof value === "bigint") return `the BigInt ${value.toString()}`;
  if (typeof value !== "object" || value === null) return String(value);
  const kind = classOf(value);
  return kind === "Object" ? "an object" : `${/^[AEIO]/.test(kind) ? "an" : "a"} ${kind}`;
}

/** Unlike `instanceof`, it also knows the objects of other frames and of Node's bindings. */
export function classOf(value: object): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** Gives what the platform has thrown a code. */
export function asNormkitError(error: unknown, operation: string): NormkitError {
  if (error instanceof NormkitError) return error;
  const reason = error instanceof Error ? error.message : String(error);
  return error instanceof RangeError
    ? new NormkitError("out_of_memory", `${operation}: out of memory (${reason})`, { cause: error })
    : new NormkitError("device_failure", `${operation}: ${reason}`, { cause: error });
}

const NO_OPTIONS = {};

/** An options object, which may be left out. */
export function optionsOf(
  operation: string,
  name: string,
  value: unknown,
): Readonly<Record<string, unknown>> {
  if (value === undefined || value === null) return NO_OPTIONS;
  const isPlain = Object.getPrototypeOf(value) === Object.prototype;
  if (!isPlain && (typeof value !== "object" || classOf(value) !== "Object")) {
    fail("invalid_type", operation, `${name} is ${describe(value)}, but must be an object`);
  }
  return value as Record<string, unknown>;
}

export function refuseUnknown(operation: string, others: object, known: string): void {
  const [name] = Object.keys(others);
  if (name !== undefined) {
    fail("invalid_type", operation, `the option ${name} is unknown; there are only ${known}`);
  }
}
