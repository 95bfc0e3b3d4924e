// The benchmark's entry point, for the supervisor and for its child.
import { writeFileSync } from "node:fs";
import { serve, type BenchBackend } from "./child.js";
import { parsePlan, USAGE, type Plan } from "./command-line.js";
import type { Row } from "./measure.js";
import { messageOf } from "./shared/message.js";
import { CHILD_FLAG, Supervisor } from "./supervisor.js";
import { formatFoot, formatHead, formatRow, summarize } from "./table.js";

async function run({ backend, workloads, seconds, fastest, timeout, json }: Plan): Promise<void> {
  const supervisor = new Supervisor(backend, timeout);
  try {
    const setting = await supervisor.start();
    console.log(formatHead(setting));
    const rows: Row[] = [];
    for (const workload of workloads) {
      const row = await supervisor.measure({ workload, seconds, fastest });
      rows.push(row);
      console.log(formatRow(setting, row));
      // After every row, so that a run that is cut short leaves what it has.
      if (json !== undefined) {
        writeFileSync(json, JSON.stringify({ ...setting, ...summarize(rows), rows }, null, 1));
      }
    }
    console.log(`\n${formatFoot(rows)}`);
    if (rows.some(({ failure }) => failure !== undefined)) process.exitCode = 1;
  } finally {
    supervisor.stop();
  }
}

const args = process.argv.slice(2);
try {
  if (args[0] === CHILD_FLAG) {
    serve(args[1] as BenchBackend);
  } else {
    const plan = parsePlan(args);
    if (plan) await run(plan);
    else console.log(USAGE);
  }
} catch (error) {
  console.error(`bench: ${messageOf(error)}`);
  process.exitCode = 2;
}
