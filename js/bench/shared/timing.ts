/** Makes so many calls, and resolves when their work is done. */
export type Batch = (calls: number) => Promise<void>;

const ROUNDS = 7;
/** Some round this short is likely to have had the processor to itself. */
const SHORT_ROUND_SECONDS = 0.001;
const MIN_ROUNDS = 3;
const MAX_CALLS = 2000;
/** Engines optimize JavaScript and WebAssembly in the background, once it has run for a while. */
const WARM_SECONDS = 0.15;
/** A call this slow is timed once: warming up would change little, and take long. */
const SLOW_SECONDS = 1;

export async function secondsPerCall(batch: Batch, calls: number): Promise<number> {
  const start = performance.now();
  await batch(calls);
  return (performance.now() - start) / 1000 / calls;
}

function median(values: readonly number[]): number {
  const sorted = [...values].sort((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2;
}

/** Warms up, and finds how many calls fill a round. */
async function calibrate(batch: Batch, roundSeconds: number) {
  let calls = 1;
  let seconds = await secondsPerCall(batch, calls);
  // The first call may have compiled something.
  if (seconds < SLOW_SECONDS) seconds = await secondsPerCall(batch, calls);
  const isShort = () => calls * seconds < roundSeconds / 2 && calls < MAX_CALLS;
  for (let spent = seconds; spent < WARM_SECONDS || isShort(); spent += calls * seconds) {
    calls = Math.min(Math.ceil(roundSeconds / seconds), calls * 8, MAX_CALLS);
    seconds = await secondsPerCall(batch, calls);
  }
  return { calls, samples: seconds < SLOW_SECONDS ? [] : [seconds] };
}

/**
 * The median seconds per call of each batch, which gets about `seconds` of timed calls. They take
 * turns, so that a change in the machine's load or clock meets them all. With `fastest`, rounds are
 * short and the best counts, which suits a busy machine.
 */
export async function race<Name extends string>(
  batches: Partial<Record<Name, Batch>>,
  seconds: number,
  fastest = false,
): Promise<Partial<Record<Name, number>>> {
  const rounds = fastest ? Math.ceil(seconds / SHORT_ROUND_SECONDS) : ROUNDS;
  const runners = [];
  for (const [name, batch] of Object.entries(batches) as [Name, Batch | undefined][]) {
    if (batch) runners.push({ name, batch, ...(await calibrate(batch, seconds / rounds)) });
  }
  for (let round = 0; round < rounds; round++) {
    for (const { batch, calls, samples } of runners) {
      const spent = samples.reduce((total, each) => total + each * calls, 0);
      const budget = samples.length < MIN_ROUNDS ? Math.max(seconds, SLOW_SECONDS) : seconds;
      if (spent < budget) samples.push(await secondsPerCall(batch, calls));
    }
    runners.reverse();
  }
  const times = runners.map(({ name, samples }) => [
    name,
    fastest ? Math.min(...samples) : median(samples),
  ]);
  return Object.fromEntries(times) as Partial<Record<Name, number>>;
}

export function formatSeconds(seconds: number): string {
  const [unit, scale] = seconds < 1e-3 ? ["µs", 1e6] : seconds < 1 ? ["ms", 1e3] : ["s", 1];
  return `${String(Number((seconds * scale).toPrecision(3)))} ${unit}`;
}
