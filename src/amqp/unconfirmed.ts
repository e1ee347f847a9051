import { isDeepStrictEqual } from 'node:util';
import type { OutgoingMessage } from '../message/message.js';
import { Roll } from '../message/roll.js';
import type { Line, PendingPublish } from './backlog.js';

export type ReturnedMessage = Omit<OutgoingMessage, 'mandatory'>;

/** The broker's confirm or nack. With `multiple`, it stands for all earlier numbers too. */
export interface Answer {
  readonly deliveryTag: number;
  readonly multiple: boolean;
}

/**
 * The publishes that one channel has written, by the numbers that the broker answers with. One that gives up
 * leaves nothing here, so a broker that never answers cannot make memory grow.
 */
export class Unconfirmed implements Line {
  private readonly bySequence = new Roll<PendingPublish>();
  private answeredUpTo = 0;
  private someGaveUp = false;
  /** Filled only when a return arrives, so that routable messages do not pay for it. */
  private readonly byLabel = new Map<string, Set<number>>();
  private readonly labels = new Map<number, string>();
  private labelledUpTo = 0;

  constructor(private readonly onEmpty: () => void) {}

  get size(): number {
    return this.bySequence.size;
  }

  /** In the order written. */
  all(): PendingPublish[] {
    return this.bySequence.all();
  }

  /** The publish, if the broker is known to owe an answer to no other. */
  lone(): PendingPublish | undefined {
    return this.size === 1 && !this.someGaveUp ? this.all()[0] : undefined;
  }

  add(publish: PendingPublish): number {
    return this.bySequence.add(publish);
  }

  delete(sequence: number): void {
    if (this.bySequence.delete(sequence)) this.someGaveUp = true;
    if (sequence <= this.labelledUpTo) this.unlabel(sequence);
    if (this.size === 0) this.onEmpty();
  }

  /** Gives `settle` each publish that the answer is for. */
  answer({ deliveryTag, multiple }: Answer, settle: (publish: PendingPublish) => void): void {
    const first = multiple ? this.answeredUpTo + 1 : deliveryTag;
    if (first === this.answeredUpTo + 1) this.answeredUpTo = Math.max(deliveryTag, this.answeredUpTo);
    for (let sequence = first; sequence <= deliveryTag; sequence++) {
      const publish = this.bySequence.delete(sequence);
      if (publish) settle(publish);
    }
  }

  /**
   * Takes out the publish that a return is for. A return comes before its confirm, in the order of publishing,
   * but has no number. Ids need not be unique, so among equals it is matched on all else that it has.
   */
  takeReturned(returned: ReturnedMessage): PendingPublish | undefined {
    this.labelNew();
    let best = 0;
    let bestScore = -1;
    for (const sequence of this.byLabel.get(labelOf(returned)) ?? []) {
      const score = likeness(this.bySequence.get(sequence)!.message, returned);
      if (score > bestScore) [best, bestScore] = [sequence, score];
      if (score === IDENTICAL) break;
    }
    return this.bySequence.delete(best);
  }

  private labelNew(): void {
    this.labelledUpTo = Math.max(this.labelledUpTo, this.answeredUpTo);
    while (this.labelledUpTo < this.bySequence.latest) {
      const sequence = ++this.labelledUpTo;
      const publish = this.bySequence.get(sequence);
      if (!publish?.message.mandatory) continue;
      const label = labelOf(publish.message);
      this.labels.set(sequence, label);
      this.byLabel.set(label, (this.byLabel.get(label) ?? new Set<number>()).add(sequence));
    }
  }

  private unlabel(sequence: number): void {
    const label = this.labels.get(sequence);
    if (label === undefined) return;
    this.labels.delete(sequence);
    const equals = this.byLabel.get(label);
    equals?.delete(sequence);
    if (equals?.size === 0) this.byLabel.delete(label);
  }
}

/** As the wire has it, where half of a surrogate pair becomes another character. */
function labelOf({ exchange, routingKey, properties }: ReturnedMessage): string {
  return Buffer.from(`${exchange}\0${routingKey}\0${properties.messageId ?? ''}`).toString();
}

const IDENTICAL = 2;

/** Neither need be equal: the caller may have reused its buffer, and the broker removes `BCC`. */
function likeness(written: ReturnedMessage, returned: ReturnedMessage): number {
  if (!written.content.equals(returned.content)) return 0;
  return isDeepStrictEqual(written.properties.headers, returned.properties.headers) ? IDENTICAL : 1;
}
