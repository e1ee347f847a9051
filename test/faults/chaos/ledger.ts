import { EventEmitter } from 'node:events';
import { messageIdOf, RETRY_DELAYS, type Entry, type TestMessage } from './protocol.js';

/** The earliest moments at which one attempt failed and the next one arrived. */
interface Retry {
  failedAt?: number;
  arrivedAt?: number;
}

/**
 * What the audit needs to know about one message, in about 200 bytes. Entries from different processes arrive in
 * any order, so the record keeps only counts and earliest times.
 */
export class MessageRecord {
  kind?: TestMessage['kind'];
  delay = 0;
  work = 0;
  timeout = 0;
  sentBy?: string;
  sentAt = NaN;
  /** `confirmed`, or the code of the error. */
  outcome?: string;
  /** When the first attempt of the message reached a handler. */
  arrivedAt?: number;
  retries?: Retry[];
  handled = 0;
  parked = 0;
  /** Copies found in the ladder's `orphans` queue. */
  orphaned = 0;
  changedId = false;

  constructor(readonly id: number) {}

  get isConfirmed() {
    return this.outcome === 'confirmed';
  }

  get reachedLastAttempt() {
    return this.retries?.[RETRY_DELAYS.length - 1]?.arrivedAt !== undefined;
  }

  retryAfter(attempt: number) {
    this.retries ??= [];
    while (this.retries.length < attempt) this.retries = this.retries.concat({});
    return this.retries[attempt - 1]!;
  }
}

const earliest = (known: number | undefined, at: number) => Math.min(known ?? at, at);

/** Records what the producers and consumers report about each message, and what was found in the parking queues. */
export class Ledger extends EventEmitter<{ entry: [Entry] }> {
  readonly exits = new Map<string, Entry & { type: 'exited' }>();
  /** Confirmed messages that have neither been handled nor reached their last attempt. */
  readonly unfinished = new Set<number>();
  sentCount = 0;
  lastEntryAt = Date.now();
  private readonly byId = new Map<number, MessageRecord>();
  /** For each process, the number of unconfirmed publishes plus running handlers. */
  private readonly busy = new Map<string, number>();
  private lastDelayDueAt = 0;
  private lastRetryDueAt = 0;

  add(entry: Entry) {
    this.lastEntryAt = Date.now();
    if (entry.type === 'exited') this.exits.set(entry.by, entry);
    if (entry.type === 'sent') this.addSent(entry);
    if ('id' in entry) this.addProgress(entry);
    this.busy.set(entry.by, (this.busy.get(entry.by) ?? 0) + this.changeInFlight(entry));
    this.emit('entry', entry);
  }

  /** Records a message that was taken from a parking queue, or from `orphans`. */
  addFound(where: 'parked' | 'orphaned', { id }: Pick<TestMessage, 'id'>) {
    this.lastEntryAt = Date.now();
    this.record(id)[where]++;
  }

  record(id: number) {
    let record = this.byId.get(id);
    if (!record) this.byId.set(id, (record = new MessageRecord(id)));
    return record;
  }

  records() {
    return [...this.byId.values()].filter(({ sentBy }) => sentBy !== undefined);
  }

  /** Whether both a delayed message and a retry are waiting in the delay ladder at that time. */
  hasDelayAndRetryAt(at: number) {
    return this.lastDelayDueAt > at && this.lastRetryDueAt > at;
  }

  /**
   * Counts the unconfirmed publishes and running handlers of these processes at this moment. Some of their reports
   * have not been read yet, so call the returned function later to get the count.
   */
  countInFlight(processes: string[]) {
    const now = Date.now();
    let count = processes.reduce((sum, process) => sum + (this.busy.get(process) ?? 0), 0);
    const correct = (entry: Entry) => {
      if (entry.at <= now && processes.includes(entry.by)) count += this.changeInFlight(entry);
    };
    this.on('entry', correct);
    return () => (this.off('entry', correct), count);
  }

  private addSent({ message: { id, kind, delay, work, timeout }, by, at }: Entry & { type: 'sent' }) {
    this.sentCount++;
    Object.assign(this.record(id), { kind, delay, work, timeout, sentBy: by, sentAt: at });
  }

  private addProgress(entry: Extract<Entry, { id: number }>) {
    const record = this.record(entry.id);
    if (entry.type === 'settled') {
      record.outcome = entry.outcome;
      if (record.isConfirmed && record.delay > 0)
        this.lastDelayDueAt = Math.max(this.lastDelayDueAt, record.sentAt + record.delay);
    } else if (entry.type === 'arrived') {
      const attempt = entry.attempt === 1 ? record : record.retryAfter(entry.attempt - 1);
      attempt.arrivedAt = earliest(attempt.arrivedAt, entry.at);
      record.changedId ||= entry.messageId !== messageIdOf(entry.id);
    } else if (entry.type === 'failed') {
      const retry = record.retryAfter(entry.attempt);
      retry.failedAt = earliest(retry.failedAt, entry.at);
      this.lastRetryDueAt = Math.max(this.lastRetryDueAt, entry.at + (RETRY_DELAYS[entry.attempt - 1] ?? 0));
    } else {
      record.handled++;
    }
    if (record.isConfirmed && record.handled === 0 && !record.reachedLastAttempt)
      this.unfinished.add(entry.id);
    else this.unfinished.delete(entry.id);
  }

  private changeInFlight(entry: Entry) {
    if (entry.type === 'sent') return entry.message.kind === 'rpc' ? 0 : 1;
    if (entry.type === 'settled') return this.record(entry.id).kind === 'rpc' ? 0 : -1;
    if (entry.type === 'arrived') return 1;
    return entry.type === 'handled' || entry.type === 'failed' ? -1 : 0;
  }
}
