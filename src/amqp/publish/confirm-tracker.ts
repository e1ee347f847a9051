import { ByteWriter } from '../../frames/byte-writer.js';
import { writeTable } from '../../frames/write-field-table.js';
import type { OutgoingMessage } from '../../message/message.js';
import type { PendingList, PendingPublish } from '../../transport/publish-buffer.js';
import { SequenceMap } from '../../util/sequence-map.js';

export type ReturnedMessage = Omit<OutgoingMessage, 'mandatory'>;

/** A publisher confirm or nack. With `multiple`, it also covers all earlier sequence numbers. */
export interface AckOrNack {
  readonly deliveryTag: number;
  readonly multiple: boolean;
}

/** One channel's unconfirmed publishes, by sequence number. Timed-out ones are removed, to keep memory bounded. */
export class ConfirmTracker implements PendingList {
  private readonly bySequence = new SequenceMap<PendingPublish>();
  private answeredUpTo = 0;
  private hasDroppedAny = false;
  /** An index for matching returned messages. It is built only when a return arrives, to keep publishing fast. */
  private readonly byReturnKey = new Map<string, Set<number>>();
  private readonly returnKeys = new Map<number, string>();
  private indexedUpTo = 0;

  constructor(private readonly onEmpty: () => void) {}

  get size(): number {
    return this.bySequence.size;
  }

  all(): PendingPublish[] {
    return this.bySequence.all();
  }

  /** Returns the only unconfirmed publish, provided that no timed-out publish may also be awaiting a confirm. */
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

  /** Removes each publish that the ack or nack covers, and passes it to `settle`. */
  answer({ deliveryTag, multiple }: AckOrNack, settle: (publish: PendingPublish) => void): void {
    if (deliveryTag > this.bySequence.latest)
      throw new Error(`The broker confirmed message ${deliveryTag}, which was never published`);
    const first = multiple ? this.answeredUpTo + 1 : deliveryTag;
    if (first === this.answeredUpTo + 1) this.answeredUpTo = Math.max(deliveryTag, this.answeredUpTo);
    for (let sequence = first; sequence <= deliveryTag; sequence++) {
      const publish = this.bySequence.delete(sequence);
      if (publish) settle(publish);
    }
  }

  /**
   * Removes and returns the publish that a `basic.return` refers to. A return has no sequence number and message ids
   * need not be unique, so among publishes with the same address and id, the oldest best match on content wins.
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

/** The key goes through UTF-8 as the returned message did, which replaces any unpaired surrogate character. */
function returnKeyOf({ exchange, routingKey, properties }: ReturnedMessage): string {
  return Buffer.from(`${exchange}\0${routingKey}\0${properties.messageId ?? ''}`).toString();
}

const IDENTICAL = 2;

/** Even the right message may differ from its return: the caller may reuse its Buffer, and RabbitMQ removes `BCC`. */
function similarity(written: ReturnedMessage, returned: ReturnedMessage): number {
  if (!written.content.equals(returned.content)) return 0;
  return encodeHeaders(written).equals(encodeHeaders(returned)) ? IDENTICAL : 1;
}

/** Headers are compared as bytes, since a bigint comes back as a rounded number. RabbitMQ may change their order. */
function encodeHeaders({ properties, encodedProperties }: ReturnedMessage): Buffer {
  const sorted = Object.entries(properties.headers).toSorted(([one], [other]) => (one < other ? -1 : 1));
  const writer = new ByteWriter();
  writeTable(writer, Object.fromEntries(sorted), encodedProperties);
  return writer.written();
}
