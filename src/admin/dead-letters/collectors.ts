import type { DeadLetter } from './dead-letter.js';
import { type BodyFormat, describeInDetail, summarize } from './parked-message.js';
import type { Coverage, ParkedMessage, ParkedMessageDetail, ParkedPage } from './triage.js';

/** Builds the result of a read from the selected messages, one at a time. */
export interface Collector<Result> {
  add(letter: DeadLetter): void;
  result(coverage: Coverage): Result;
}

/** Keeps `size` messages after the first `offset`. Give it one more than those, to tell whether another page follows. */
export function pageCollector(
  queue: string,
  format: BodyFormat,
  { offset, size }: { readonly offset: number; readonly size: number },
): Collector<ParkedPage> {
  const messages: ParkedMessage[] = [];
  let count = 0;
  return {
    add(letter): void {
      if (++count > offset && messages.length < size) messages.push(summarize(letter, queue, format));
    },
    result: (coverage) => ({ messages: [...messages], hasMore: count > offset + size, ...coverage }),
  };
}

export function detailCollector(
  queue: string,
  format: BodyFormat,
): Collector<ParkedMessageDetail | undefined> {
  let detail: ParkedMessageDetail | undefined;
  return {
    add: (letter) => void (detail ??= describeInDetail(letter, queue, format)),
    result: () => detail,
  };
}

export function listCollector(): Collector<DeadLetter[]> {
  const letters: DeadLetter[] = [];
  return { add: (letter) => void letters.push(letter), result: () => letters };
}
