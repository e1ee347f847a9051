import type { Behaviour, Publish } from './program.js';

/** One message in one queue. A publish to two queues has two entries. */
export interface Entry {
  readonly id: string;
  readonly queue: string;
  readonly key: string | undefined;
  readonly step: Publish;
  confirmed: boolean;
  /** What the handler did in each attempt on this message. */
  readonly runs: Behaviour[];
  handled: boolean;
  /** When each of these first happened, by `Ledger.tick`. */
  readonly times: { published: number; confirmed?: number; started?: number; handled?: number };
  /** Whether a replayed copy of the message has run, which is behind the later messages of its key. */
  replayed?: true;
  /** Whether the app has emitted an event that it gave up on this message. */
  reported: boolean;
  /** Whether the message's queue has lost its last consumer since the publish, through a cut or a shutdown. */
  lostConsumers: boolean;
  /** Where the message was found after the faults had stopped. */
  found?: { readonly as: 'parked' | 'dead-lettered' | 'still queued'; readonly reason?: string };
}

/** Records the outcome of each message of one run, and the features that the run has exercised. */
export class Ledger {
  private readonly byQueueAndId = new Map<string, Entry>();
  readonly exercised = new Set<string>();
  private ticks = 0;

  /** A clock that gives each event a time of its own. */
  tick() {
    return ++this.ticks;
  }

  add(id: string, queue: string, key: string | undefined, step: Publish): Entry {
    const flags = { confirmed: false, handled: false, reported: false, lostConsumers: false };
    const entry = { id, queue, key, step, runs: [], times: { published: this.tick() }, ...flags };
    this.byQueueAndId.set(`${queue} ${id}`, entry);
    return entry;
  }

  /** Throws for a message that was never sent to this queue, or has changed its id. */
  get(queue: string, id: string | undefined): Entry {
    const entry = this.byQueueAndId.get(`${queue} ${id}`);
    if (!entry) throw new Error(`Queue ${queue} got the message ${id}, which was never sent to it.`);
    return entry;
  }

  of(queue: string): Entry[] {
    return [...this.byQueueAndId.values()].filter((entry) => entry.queue === queue);
  }
}
