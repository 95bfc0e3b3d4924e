// The operators beside the oracle, on the calls of tests/python/javascript_cases.py.
import { about, equal, ok, rejects } from "../support/assert.js";
import { onCpu, onGpu } from "../support/gpu.js";
import { close, judge } from "../support/judge.js";
import { decode, float32, mapValues, paddingOf } from "../support/tensors.js";
import { hasMethod, hasType, METHODS, operatorOf } from "./abilities.js";

const DRAWS_ON_WEBGPU = 2;

function callOf(nk, { method, x, options }) {
  return nk[method](decode(x), mapValues(options, decode));
}

/** `isResident` puts every tensor into a GPUBuffer first. */
async function checkCase(nk, { method, name, expected, inPlace, ...given }, isResident = false) {
  const put = (value) => (isResident && value?.data ? onGpu(nk.device, value) : value);
  const get = (tensor) => (isResident ? onCpu(nk.device, tensor) : tensor);
  const x = put(decode(given.x));
  const options = mapValues(given.options, (value) => put(decode(value)));
  if (inPlace) options.out = options.residual ? [x, options.residual] : x;

  await about(`${method}, ${name} (${x.dtype} [${x.shape}])`, async () => {
    const returned = await nk[method](x, options);
    const results = "shape" in returned ? { y: returned } : returned;
    equal(Object.keys(results), Object.keys(expected), "the list of results");
    for (const [key, exact] of Object.entries(expected)) {
      judge(nk.backend, key, await get(results[key]), exact);
    }
    const [before, after] = [decode(given.x), await get(x)];
    after.data = after.data.subarray(0, before.data.length);
    if (inPlace) {
      ok(results.y === x, "y is not the tensor given as out");
      equal(paddingOf(after), paddingOf(before), "the padding of x");
    } else {
      equal(after.data, before.data, "x");
    }
  });
}

export default function accuracy(test, { backend, share }) {
  const canRun = ({ method, x }) => hasMethod(backend, method) && hasType(backend, x.dtype);

  for (const kind of ["hard", "long"]) {
    test(`the ${kind} cases are within the bounds`, async ({ nk, cases }) => {
      const chosen = cases[kind].filter(canRun);
      ok(chosen.length > 0, "there is no case");
      for (const each of chosen) await checkCase(nk, each);
    });
  }

  for (const [number, method] of METHODS.entries()) {
    if (!hasMethod(backend, method)) {
      test(`${method} is refused by name`, ({ nk, cases }) => {
        const call = cases.random.find((each) => each.method === method);
        const message = new RegExp(`^${operatorOf(method)}: .*${backend}`, "i");
        return rejects(callOf(nk, call), "unavailable", message);
      });
      continue;
    }
    test(`${method} is within the bounds on random calls`, async ({ nk, cases }) => {
      let chosen = cases.random.filter((each) => each.method === method && canRun(each));
      // Nearly every draw compiles a shader, so each WebGPU device takes a few of its own.
      if (backend === "webgpu") {
        chosen = chosen.slice(number + share * DRAWS_ON_WEBGPU).slice(0, DRAWS_ON_WEBGPU);
      }
      ok(chosen.length > 0, "there is no case");
      for (const each of chosen) {
        await checkCase(nk, each);
        if (backend === "webgpu") await checkCase(nk, each, true);
      }
    });
  }

  test("an infinite variance gives NaN in normalize, and the bias in batchNorm", async ({ nk }) => {
    const x = float32([1, 3], [2, 1]);
    const given = { mean: float32([2]), variance: float32([Infinity]) };
    const { y, rstd } = await nk.normalize(x, { ...given, axis: 0, returnStats: true });
    equal([...y.data, ...rstd.data], [NaN, NaN, NaN]);
    if (!hasMethod(backend, "batchNorm")) return;
    equal((await nk.batchNorm(x, { ...given, bias: float32([5]) })).data, [5, 5]);
  });

  if (hasMethod(backend, "moments")) {
    test("moments are as wide as the back end allows", async ({ nk }) => {
      const { mean, variance } = await nk.moments(float32([1, 2]));
      const widest = hasType(backend, "float64") ? "float64" : "float32";
      equal([mean.dtype, variance.dtype], [widest, widest]);
    });
  }

  if (hasType(backend, "float64")) {
    test("normalize with the moments is layerNorm at any mean and size", async ({ nk }) => {
      for (const x of [float32([1e7, 1e7 + 1]), float32([-1e20, 3e20])]) {
        close(backend, await nk.normalize(x, { ...(await nk.moments(x)), eps: 0 }), [-1, 1]);
      }
    });
  }

  for (const dtype of ["float16", "bfloat16", "float64"]) {
    if (hasType(backend, dtype)) continue;
    test(`${dtype} is refused by name`, ({ nk, cases }) => {
      const call = cases.random.find(({ method, x }) => method === "lrn" && x.dtype === dtype);
      return rejects(
        callOf(nk, call),
        "invalid_type",
        new RegExp(`^lrn: .*${dtype}.*${backend}`, "i"),
      );
    });
  }
}
