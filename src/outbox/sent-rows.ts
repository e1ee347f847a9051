import type { OutboxRefusal } from '../runtime/events.js';
import { sharedAbortController } from '../util/async.js';
import type { OutboxRow } from './outbox-table.js';

export type RelayResult = 'confirmed' | 'interrupted' | OutboxRefusal;

export interface SentRow {
  readonly row: OutboxRow;
  /** Undefined while the publish waits for its confirm. */
  result: RelayResult | undefined;
  readonly done: Promise<void>;
}

/**
 * The rows that a relay has published, until their results are written to the table. A row whose confirm is late stays
 * here after its batch has ended. It is unchanged in the table, so it keeps its place if another relay takes over.
 */
export class SentRows {
  private readonly byId = new Map<string, SentRow>();
  private publishing = sharedAbortController();

  constructor(private readonly publish: (row: OutboxRow, signal: AbortSignal) => Promise<RelayResult>) {}

  get isEmpty(): boolean {
    return this.byId.size === 0;
  }

  /** Returns the rows that are left from earlier batches. */
  beginBatch(): { unconfirmed: OutboxRow[]; answered: OutboxRow[] } {
    if (this.publishing.signal.aborted) {
      this.publishing = sharedAbortController();
      for (const [id, { result }] of this.byId) if (result !== 'confirmed') this.byId.delete(id);
    }
    const all = [...this.byId.values()];
    return { unconfirmed: unconfirmedOf(all), answered: answeredOf(all) };
  }

  /** Publishes the row, unless this attempt of it was published in an earlier batch. */
  send(row: OutboxRow): SentRow {
    const earlier = this.byId.get(row.id);
    // The properties hold the message id. A row's id alone can be used again, after TRUNCATE ... RESTART IDENTITY.
    if (earlier?.row.attempts === row.attempts && earlier.row.properties === row.properties) return earlier;
    const { publishing } = this;
    const sent: SentRow = {
      row,
      result: undefined,
      done: this.publish(row, publishing.signal).then((result) => {
        sent.result = result;
        // Otherwise the rows after it could be sent first, once the broker is back.
        if (result === 'interrupted') publishing.abort(null);
      }),
    };
    this.byId.set(row.id, sent);
    return sent;
  }

  /** Ends the publishes that wait for a confirm. The next batch sends their rows again, in order. */
  interrupt(): void {
    this.publishing.abort(null);
  }

  forget(rows: readonly OutboxRow[]): void {
    for (const { id } of rows) if (this.byId.get(id)?.result !== undefined) this.byId.delete(id);
  }
}

export function unconfirmedOf(sent: readonly SentRow[]): OutboxRow[] {
  return sent.filter(({ result }) => result === undefined).map(({ row }) => row);
}

function answeredOf(sent: readonly SentRow[]): OutboxRow[] {
  return sent.filter(({ result }) => result !== undefined).map(({ row }) => row);
}
