import type { Arguments } from '../../config/settings.js';
import type { PreparedMessage } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import type { AdminClient } from '../admin-client.js';
import { sizeInQueue } from '../readers/exact-copy.js';
import { migrationError } from './safety-checks.js';

const POLL_INTERVAL = 20;
const MAKE_ROOM_WITHIN = 1000;

/** Publishes to a queue in order, and only while it has room, so that its length limits drop or reject nothing. */
export class LengthLimiter {
  private readonly maxLength: number;
  private readonly maxBytes: number;
  private room = { messages: 0, bytes: 0 };
  private turn: Promise<void> = Promise.resolve();
  private readonly unconfirmed = new Set<Promise<void>>();

  /** `parts` are the queue's partitions, or the queue itself. Any of them may get the next message. */
  constructor(
    private readonly client: AdminClient,
    private readonly parts: readonly string[],
    private readonly args: Arguments,
  ) {
    const limit = (name: string): number => (typeof args[name] === 'number' ? args[name] : Infinity);
    this.maxLength = limit('x-max-length');
    this.maxBytes = limit('x-max-length-bytes');
  }

  readonly publish = (prepared: PreparedMessage): Promise<void> => {
    if (!this.isLimited) return this.client.publish(prepared);
    let confirmed: Promise<void>;
    // Once a turn has failed, all later ones fail too, so that no message overtakes the one that failed.
    this.turn = this.turn.then(async () => {
      await this.reserve(sizeInQueue(this.client, this.args['x-queue-type'], prepared.message));
      confirmed = this.client.publish(prepared);
      this.unconfirmed.add(confirmed);
      confirmed.finally(() => this.unconfirmed.delete(confirmed)).catch(ignore);
    });
    return this.turn.then(() => confirmed);
  };

  /** Gives consumers a moment to empty a limited queue, because the sends that apps have held will arrive at once. */
  async makeRoom(): Promise<void> {
    if (!this.isLimited) return;
    const deadline = this.client.now() + MAKE_ROOM_WITHIN;
    while ((await this.length()) > 0 && this.client.now() < deadline) await this.client.sleep(POLL_INTERVAL);
  }

  private get isLimited(): boolean {
    return this.maxLength !== Infinity || this.maxBytes !== Infinity;
  }

  private async length(): Promise<number> {
    let length = 0;
    for (const part of this.parts) length = Math.max(length, (await this.client.inspect(part)).messages);
    return length;
  }

  private async reserve(bytes: number): Promise<void> {
    const { client } = this;
    const deadline = client.now() + client.timeout;
    for (let round = 0; this.room.messages < 1 || this.room.bytes < bytes; round++) {
      if (client.now() > deadline) {
        const problem =
          'it is at its length limit, and no consumer makes room. Resume its consumers, or raise the limit';
        throw migrationError(this.parts[0]!, problem);
      }
      if (round > 0) await client.sleep(POLL_INTERVAL);
      await Promise.all(this.unconfirmed);
      const length = await this.length();
      // AMQP does not tell a queue's size in bytes, so that is only known while it is empty.
      const bytesLeft = length === 0 || this.maxBytes === Infinity ? this.maxBytes : this.room.bytes;
      this.room = { messages: this.maxLength - length, bytes: bytesLeft };
    }
    this.room = { messages: this.room.messages - 1, bytes: this.room.bytes - bytes };
  }
}
