// Which elements of a workload are normalized together, and where they lie in memory.
import { aroundAxis, type Workload } from "./workloads.js";

export interface Groups {
  readonly count: number;
  readonly length: number;
  /** Where a member of a group is in x and y. */
  readonly indexOf: (group: number, member: number) => number;
  /** Where its weight and bias are. */
  readonly parameterOf: (group: number, member: number) => number;
}

export function groupsOf(workload: Workload): Groups {
  const { outer, length, inner } = aroundAxis(workload);
  const locate = (sample: number, channel: number, pixel: number): number =>
    workload.channels_last
      ? (sample * inner + pixel) * length + channel
      : (sample * length + channel) * inner + pixel;

  if (workload.op === "batch_norm_training") {
    return {
      count: length,
      length: outer * inner,
      indexOf: (channel, member) => locate(Math.floor(member / inner), channel, member % inner),
      parameterOf: (channel) => channel,
    };
  }
  if (workload.op === "group_norm" || workload.op === "instance_norm") {
    const perSample = workload.groups ?? length;
    const channels = length / perSample;
    const channelOf = (group: number, member: number): number =>
      (group % perSample) * channels + Math.floor(member / inner);
    return {
      count: outer * perSample,
      length: channels * inner,
      indexOf: (group, member) =>
        locate(Math.floor(group / perSample), channelOf(group, member), member % inner),
      parameterOf: channelOf,
    };
  }
  return {
    count: outer * inner,
    length,
    indexOf: (group, member) => locate(Math.floor(group / inner), member, group % inner),
    parameterOf: (_, member) => member,
  };
}
