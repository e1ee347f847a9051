import { EventEmitter } from 'node:events';
import { RETRY_DELAYS, type Entry, type Order } from './protocol.js';

type Of<Type> = Entry & { type: Type };

/** One run of a handler. It has no end if its process died first. */
export type Run = Of<'arrived'> & { end?: Of<'handled' | 'failed'> };

/** All that is known of one message. Entries of different processes come in any order. */
export interface Account {
  id: number;
  sent?: Of<'sent'>;
  settled?: Of<'settled'>;
  runs: Run[];
  parked: number;
}

export type SentAccount = Account & { sent: Of<'sent'> };

/** What the producers and the consumers say that they did, and what the parking queues held. */
export class Ledger extends EventEmitter<{ entry: [Entry] }> {
  readonly exits = new Map<string, Of<'exited'>>();
  sentCount = 0;
  lastEntryAt = Date.now();
  private readonly byId = new Map<number, Account>();

  add(entry: Entry) {
    this.lastEntryAt = Date.now();
    switch (entry.type) {
      case 'sent':
        this.sentCount++;
        this.account(entry.order.id).sent = entry;
        break;
      case 'settled':
        this.account(entry.id).settled = entry;
        break;
      case 'arrived':
        this.account(entry.id).runs.push({ ...entry });
        break;
      case 'handled':
      case 'failed': {
        const { by, attempt } = entry;
        this.account(entry.id).runs.find((run) => run.by === by && run.attempt === attempt && !run.end)!.end =
          entry;
        break;
      }
      case 'exited':
        this.exits.set(entry.by, entry);
    }
    this.emit('entry', entry);
  }

  addParked({ id }: Pick<Order, 'id'>) {
    this.lastEntryAt = Date.now();
    this.account(id).parked++;
  }

  account(id: number) {
    const account = this.byId.get(id) ?? { id, runs: [], parked: 0 };
    this.byId.set(id, account);
    return account;
  }

  accounts() {
    return [...this.byId.values()].filter((account): account is SentAccount => account.sent !== undefined);
  }

  /** Whether a confirmed message is not yet due at that moment, and a failed one has yet to come again. */
  hasDelayAndRetryAt(at: number) {
    const accounts = this.accounts();
    const isDelayed = ({ sent, settled }: SentAccount) =>
      settled?.outcome === 'confirmed' && sent.at + sent.order.delay > at;
    const isRetrying = ({ runs }: SentAccount) =>
      runs.some(
        ({ attempt, end }) => end?.type === 'failed' && end.at + (RETRY_DELAYS[attempt - 1] ?? 0) > at,
      );
    return accounts.some(isDelayed) && accounts.some(isRetrying);
  }

  /** The publishes that these processes awaited at that moment, and the handlers that they were running. */
  inFlight(processes: string[], at: number) {
    const spans = (start: Entry, end?: Entry) =>
      processes.includes(start.by) && start.at <= at && (end?.at ?? Infinity) > at;
    return this.accounts().filter(
      ({ sent, settled, runs }) =>
        (sent.order.kind !== 'rpc' && spans(sent, settled)) || runs.some((run) => spans(run, run.end)),
    ).length;
  }
}
