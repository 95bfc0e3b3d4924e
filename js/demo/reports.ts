// What the worker tells the page. The page's only message to it starts the run.
import type { Backend } from "normkit";

export type Outcome<T> =
  | { readonly value: T }
  /** `isUnsupported` marks what a back end is known not to offer. */
  | { readonly problem: string; readonly isUnsupported: boolean };

export type Method = Backend | "textbook";

export type Report =
  | { readonly kind: "backend"; readonly backend: Backend; readonly device: Outcome<string> }
  | { readonly kind: "ready" }
  | { readonly kind: "progress"; readonly doing: string; readonly fraction: number }
  | {
      readonly kind: "accuracy";
      readonly title: string;
      readonly method: Method;
      readonly error: Outcome<number>;
      readonly tolerance: number;
    }
  | { readonly kind: "size"; readonly backend: Backend; readonly bytes: number }
  | {
      readonly kind: "speed";
      readonly backend: Backend;
      readonly title: string;
      readonly bytesPerSecond: Outcome<number>;
    }
  | { readonly kind: "done" };

export type ReportOf<Kind> = Extract<Report, { kind: Kind }>;
