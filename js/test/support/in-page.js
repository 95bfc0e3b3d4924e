// The browser's side of the common checks.
import { init } from "normkit";
import { checksFor } from "../checks/index.js";

/** Gives a function that runs a check by name. */
export async function start(target) {
  const checks = checksFor(target);
  const given = {
    nk: await init({ backend: target.backend }),
    cases: await (await fetch("/cases.json")).json(),
    requestDevice: async () => (await navigator.gpu.requestAdapter()).requestDevice(),
  };
  return (name) => checks.get(name)(given);
}

/** For a browser that nothing drives: posts each check's failure or "", and gets the next name. */
export async function serveChecks(target) {
  const starting = start(target);
  for (let failure = ""; ;) {
    const name = await (await fetch("/next", { method: "POST", body: failure })).text();
    failure = await starting.then((run) => run(name)).then(() => "", String);
  }
}
