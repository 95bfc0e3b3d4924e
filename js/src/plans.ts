// The plans of a back end's latest calls, so that a repeated call is not checked or lowered again.
import type { Word } from "./core.js";
import type { Request } from "./request.js";

const MAX_PLANS = 128;

function areEqual(a: readonly Word[], b: readonly Word[]): boolean {
  if (a === b) return true;
  if (a.length !== b.length) return false;
  // From the end, where the sizes are.
  for (let i = a.length - 1; i >= 0; i--) {
    const word = a[i];
    if (word !== b[i] || (word === 0 && !Object.is(word, b[i]))) return false;
  }
  return true;
}

export class Plans<Plan> {
  /** The latest first. */
  readonly #entries: { words: readonly Word[]; readonly plan: Plan }[] = [];
  readonly #make: (request: Request) => Plan;
  readonly #forget: (plan: Plan) => void;

  /** `make` may depend on nothing but the request's words. */
  constructor(make: (request: Request) => Plan, forget: (plan: Plan) => void = () => undefined) {
    this.#make = make;
    this.#forget = forget;
  }

  for(request: Request): Plan {
    const entries = this.#entries;
    const { words } = request;
    for (let i = 0; i < entries.length; i++) {
      const entry = entries[i];
      if (entry === undefined || !areEqual(entry.words, words)) continue;
      for (; i > 0; i--) entries[i] = entries[i - 1] ?? entry;
      entries[0] = entry;
      // A prepared call comes back with the very same list.
      entry.words = words;
      return entry.plan;
    }
    const plan = this.#make(request);
    entries.unshift({ words, plan });
    this.trim(MAX_PLANS);
    return plan;
  }

  /** Forgets all but the latest `count`. */
  trim(count: number): void {
    for (const { plan } of this.#entries.splice(count)) this.#forget(plan);
  }
}
