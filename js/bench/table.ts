// The report, in Markdown.
import type { Setting } from "./child.js";
import type { Row } from "./measure.js";
import { formatError } from "./shared/accuracy.js";
import { formatSeconds } from "./shared/timing.js";

interface Column {
  readonly title: string;
  readonly cell: (row: Row) => string;
  readonly isText?: boolean;
  readonly only?: Setting["backend"];
}

const MAX_REASON_LENGTH = 300;

function optional(value: number | undefined, format: (value: number) => string): string {
  return value === undefined ? "–" : format(value);
}

function formatRatio(ratio: number): string {
  return `${ratio.toFixed(ratio < 100 ? 2 : 0)}×`;
}

function ratioOf({ seconds: { normkit, peer } }: Row): number | undefined {
  return normkit === undefined || peer === undefined ? undefined : peer / normkit;
}

function timeOf(name: keyof Row["seconds"]): Column["cell"] {
  return ({ seconds }) => optional(seconds[name], formatSeconds);
}

const COLUMNS: readonly Column[] = [
  { title: "workload", isText: true, cell: ({ workload }) => workload.name },
  { title: "shape", isText: true, cell: ({ workload }) => workload.shape.join("×") },
  {
    title: "type",
    isText: true,
    cell: ({ workload }) => workload.dtype + (workload.replacesBfloat16 ? "†" : ""),
  },
  { title: "normkit", cell: timeOf("normkit") },
  { title: "peer", cell: timeOf("peer") },
  { title: "ratio", cell: (row) => optional(ratioOf(row), formatRatio) },
  { title: "one encoder", only: "webgpu", cell: timeOf("recorded") },
  { title: "copy", only: "webgpu", cell: timeOf("copy") },
  { title: "prepared", only: "wasm", cell: timeOf("prepared") },
  { title: "plain loop", only: "wasm", cell: timeOf("loop") },
  { title: "resident", only: "wasm", cell: timeOf("resident") },
  { title: "TypedArray.set", only: "wasm", cell: timeOf("copy") },
  {
    title: "normkit GB/s",
    cell: ({ bytes = NaN, seconds }) =>
      optional(seconds.normkit, (time) => String(Number((bytes / time / 1e9).toPrecision(3)))),
  },
  {
    title: "normkit error",
    cell: ({ errors, failure }) =>
      optional(errors.normkit, formatError) + (failure === undefined ? "" : " FAILED"),
  },
  { title: "peer error", cell: ({ errors }) => optional(errors.peer, formatError) },
];

function line({ backend }: Setting, cell: (column: Column) => string): string {
  const columns = COLUMNS.filter(({ only = backend }) => only === backend);
  return `| ${columns.map(cell).join(" | ")} |`;
}

export function formatHead(setting: Setting): string {
  const { device, features, peer, node } = setting;
  const extras = features.length > 0 ? ` (${features.join(", ")})` : "";
  return [
    `normkit beside ${peer} on ${device}${extras}, Node ${node}.`,
    "",
    line(setting, ({ title }) => title),
    line(setting, ({ isText }) => (isText ? "---" : "---:")),
  ].join("\n");
}

export function formatRow(setting: Setting, row: Row): string {
  return line(setting, ({ cell }) => cell(row));
}

export function summarize(rows: readonly Row[]) {
  const ratios = rows.flatMap((row) => ratioOf(row) ?? []);
  const logSum = ratios.reduce((total, ratio) => total + Math.log(ratio), 0);
  return {
    compared: ratios.length,
    geometricMean: Math.exp(logSum / ratios.length),
    lowest: Math.min(...ratios),
  };
}

function reasons(title: string, rows: readonly Row[], field: "peerAbsence" | "failure"): string[] {
  const items = rows.flatMap((row) => {
    const reason = row[field]?.replace(/\s+/g, " ").slice(0, MAX_REASON_LENGTH);
    return reason === undefined ? [] : [`- ${row.workload.name}: ${reason}`];
  });
  return items.length > 0 ? [title, items.join("\n")] : [];
}

export function formatFoot(rows: readonly Row[]): string {
  const { compared, geometricMean, lowest } = summarize(rows);
  return [
    compared === 0
      ? "No workload ran on both."
      : `Geometric mean of ${String(compared)} ratios: **${formatRatio(geometricMean)}**. ` +
        `The lowest is ${formatRatio(lowest)}.`,
    "Errors are against float64, in units of the result's scale, beyond float16's own rounding.",
    ...(rows.some(({ workload }) => workload.replacesBfloat16)
      ? ["† Listed as bfloat16, which the peer lacks, so both ran it as float16."]
      : []),
    ...reasons("Left out of the mean, since the peer could not run them:", rows, "peerAbsence"),
    ...reasons("normkit FAILED:", rows, "failure"),
  ].join("\n\n");
}
