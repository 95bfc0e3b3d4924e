// Runs the core's recorded plans on the module's own memory.
import type { Core } from "./core.js";
import type { Delivery, Executor } from "./executor.js";
import { bytesOf, classFor, type Elements, type ElementsClass } from "./given.js";
import { Allocation } from "./heap.js";
import { Plans } from "./plans.js";
import { at, type Reply, type Result } from "./reply.js";
import type { Request } from "./request.js";
import { gather, newCpuResult, residentResult, writeGiven, type Results } from "./results.js";

/** Smaller calls copy their tensors to one place, which needs no allocation. */
const STAGING_BYTES = 2 ** 16;
const ALIGNMENT = 64;
const BYTES = Uint8Array as unknown as ElementsClass;

interface Recording {
  readonly address: number;
  /** Of the list that tells it where the buffers are. */
  readonly list: number;
}

interface Plan extends Reply<Recording> {
  /** Of each buffer, in the current call. */
  readonly addresses: number[];
  /** Arrays over the module's memory, which cost more to make than a small copy does. */
  readonly views: (Elements | undefined)[];
}

function padded(bytes: number): number {
  return bytes + ALIGNMENT - (bytes % ALIGNMENT);
}

export class WasmExecutor implements Executor {
  readonly backend = "wasm";
  readonly deviceName = "WebAssembly SIMD, one thread";
  readonly isLost = false;
  readonly core: Core;
  readonly #plans: Plans<Plan>;
  readonly #staging: number;

  constructor(core: Core) {
    this.core = core;
    this.#staging = core.allocate("init", STAGING_BYTES);
    const make = (request: Request): Plan => {
      const reply = core.plan(request, "wasm", (words) => ({
        address: words.number(),
        list: words.number(),
      }));
      return { ...reply, addresses: reply.buffers.map(() => 0), views: [] };
    };
    this.#plans = new Plans(make, ({ steps }) => {
      for (const { address } of steps) core.forget(address);
    });
  }

  prepare(request: Request): void {
    this.#plans.for(request);
  }

  run(request: Request, delivery: Delivery): Results {
    const plan = this.#plans.for(request);
    const kept: (Allocation | undefined)[] = [];
    let staging = this.#staging;
    try {
      if (delivery.output === "resident") {
        for (const { argument, buffer } of plan.results) {
          if (argument < 0)
            kept[buffer] = new Allocation(this.core, request.operation, at(plan.buffers, buffer));
        }
      }
      const bytes = this.#lay(plan, request, kept, staging);
      if (bytes > STAGING_BYTES) {
        staging = this.core.allocate(request.operation, bytes);
        this.#lay(plan, request, kept, staging);
      }
      this.#copyIn(plan, request);
      const recording = plan.steps[0];
      if (recording)
        this.core.run(request.operation, recording.address, recording.list, plan.addresses);
      return gather(plan.results, (result, i) => {
        const own = kept.length > 0 && result.argument < 0 ? kept[result.buffer] : undefined;
        return own
          ? residentResult(result, own)
          : this.#copyOut(plan, request, delivery, result, i);
      });
    } catch (error) {
      for (const own of kept) own?.destroy();
      throw error;
    } finally {
      if (staging !== this.#staging) this.core.release(staging);
    }
  }

  dispose(): void {
    this.#plans.trim(0);
  }

  /** Gives each buffer its address, and returns how many bytes from `staging` that takes. */
  #lay(
    plan: Plan,
    { regions }: Request,
    kept: (Allocation | undefined)[],
    staging: number,
  ): number {
    const { buffers, addresses } = plan;
    let used = 0;
    for (let i = 0; i < buffers.length; i++) {
      const region = i < regions.length ? regions[i] : undefined;
      const own = i < kept.length ? kept[i] : undefined;
      if (region?.place === "heap") {
        addresses[i] = (region.memory as Allocation).address + region.begin;
      } else if (own !== undefined) {
        addresses[i] = own.address;
      } else {
        addresses[i] = staging + used;
        used += padded(buffers[i] ?? NaN);
      }
    }
    return used;
  }

  #view(
    { views }: Plan,
    slot: number,
    Class: ElementsClass,
    address: number,
    bytes: number,
  ): Elements {
    const kept = views[slot];
    // When the memory grows, its old views have the offset 0, which no buffer has.
    if (kept?.byteOffset === address && kept.constructor === Class) return kept;
    return (views[slot] = new Class(this.core.memory, address, bytes / Class.BYTES_PER_ELEMENT));
  }

  #copyIn(plan: Plan, { regions }: Request): void {
    for (let i = 0; i < regions.length; i++) {
      const region = at(regions, i);
      const { array, Class, begin, end } = region;
      if (region.place !== "host" || !region.isRead || begin === end) continue;
      const address = plan.addresses[i] ?? NaN;
      if (array && Class) this.#view(plan, i, Class, address, end - begin).set(array);
      else
        this.#view(plan, i, BYTES, address, end - begin).set(
          bytesOf(region) as unknown as Elements,
        );
    }
  }

  #copyOut(
    plan: Plan,
    request: Request,
    { prefersBits }: Delivery,
    result: Result,
    number: number,
  ): object {
    const slot = request.regions.length + number;
    const address = (plan.addresses[result.buffer] ?? NaN) + result.begin;
    const bytes = result.end - result.begin;
    const given = result.argument < 0 ? undefined : request.tensors[result.argument];
    if (given === undefined) {
      const Class = classFor(result.dtype, prefersBits);
      return newCpuResult(result, this.#view(plan, slot, Class, address, bytes).slice());
    }
    if (given.place === "host" && bytes > 0) {
      const { array, Class } = given;
      if (array && Class) array.set(this.#view(plan, slot, Class, address, bytes));
      else
        writeGiven(
          given,
          result,
          this.#view(plan, slot, BYTES, address, bytes) as unknown as Uint8Array,
        );
    }
    return given.value as object;
  }
}
