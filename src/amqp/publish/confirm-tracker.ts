import { isDeepStrictEqual } from 'node:util';
import type { OutgoingMessage } from '../../message/message.js';
import type { PendingList, PendingPublish } from '../../transport/publish-buffer.js';
import { SequenceMap } from '../../util/sequence-map.js';

export type ReturnedMessage = Omit<OutgoingMessage, 'mandatory'>;

/** The broker's confirm or nack. With `multiple`, it stands for all earlier numbers too. */
export interface AckOrNack {
  readonly deliveryTag: number;
  readonly multiple: boolean;
}

/**
 * The publishes that one channel has written, by the numbers that the broker answers with. One that gives up
 * leaves nothing here, so a broker that never answers cannot make memory grow.
 */
export class ConfirmTracker implements PendingList {
  private readonly bySequence = new SequenceMap<PendingPublish>();
  private answeredUpTo = 0;
  private hasDroppedAny = false;
  /** Filled only when a return arrives, so that routable messages do not pay for it. */
  private readonly byReturnKey = new Map<string, Set<number>>();
  private readonly returnKeys = new Map<number, string>();
  private indexedUpTo = 0;

  constructor(private readonly onEmpty: () => void) {}

  get size(): number {
    return this.bySequence.size;
  }

  /** In the order written. */
  all(): PendingPublish[] {
    return this.bySequence.all();
  }

  /** The publish, if the broker is known to owe an answer to no other. */
  onlyOutstanding(): PendingPublish | undefined {
    return this.size === 1 && !this.hasDroppedAny ? this.all()[0] : undefined;
  }

  add(publish: PendingPublish): number {
    return this.bySequence.add(publish);
  }

  delete(sequence: number): void {
    if (this.bySequence.delete(sequence)) this.hasDroppedAny = true;
    if (sequence <= this.indexedUpTo) this.unindex(sequence);
    if (this.size === 0) this.onEmpty();
  }

  /** Gives `settle` each publish that the answer is for. */
  answer({ deliveryTag, multiple }: AckOrNack, settle: (publish: PendingPublish) => void): void {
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
    this.indexNew();
    let best = 0;
    let bestScore = -1;
    for (const sequence of this.byReturnKey.get(returnKeyOf(returned)) ?? []) {
      const score = similarity(this.bySequence.get(sequence)!.message, returned);
      if (score > bestScore) [best, bestScore] = [sequence, score];
      if (score === IDENTICAL) break;
    }
    return this.bySequence.delete(best);
  }

  private indexNew(): void {
    this.indexedUpTo = Math.max(this.indexedUpTo, this.answeredUpTo);
    while (this.indexedUpTo < this.bySequence.latest) {
      const sequence = ++this.indexedUpTo;
      const publish = this.bySequence.get(sequence);
      if (!publish?.message.mandatory) continue;
      const key = returnKeyOf(publish.message);
      this.returnKeys.set(sequence, key);
      this.byReturnKey.set(key, (this.byReturnKey.get(key) ?? new Set<number>()).add(sequence));
    }
  }

  private unindex(sequence: number): void {
    const key = this.returnKeys.get(sequence);
    if (key === undefined) return;
    this.returnKeys.delete(sequence);
    const sequences = this.byReturnKey.get(key);
    sequences?.delete(sequence);
    if (sequences?.size === 0) this.byReturnKey.delete(key);
  }
}

/** As the wire has it, where half of a surrogate pair becomes another character. */
function returnKeyOf({ exchange, routingKey, properties }: ReturnedMessage): string {
  return Buffer.from(`${exchange}\0${routingKey}\0${properties.messageId ?? ''}`).toString();
}

const IDENTICAL = 2;

/** Neither need be equal: the caller may have reused its buffer, and the broker removes `BCC`. */
function similarity(written: ReturnedMessage, returned: ReturnedMessage): number {
  if (!written.content.sequences(returned.content)) return 0;
  return isDeepStrictEqual(written.properties.headers, returned.properties.headers) ? IDENTICAL : 1;
}
