import { onTestFinished } from 'vitest';
import type { Broker } from '../../../tools/broker/launcher.js';
import { unique } from '../../support/index.js';
import { outcomeOf, watchApp } from '../../support/watch-app.js';

const KINDS = ['plain', 'delayed', 'retried'] as const;
/** Delayed messages and retries have the same delay, so that they use the same wait queues. */
const DELAY = 500;
const INTERVAL = 100;

interface Message {
  kind: (typeof KINDS)[number];
  sentAt: number;
  /** `confirmed`, or the code of the error. */
  outcome?: string;
  handledAt?: number;
}

/** An app with its own queue and delay ladder, which sends itself ten messages a second, of each kind in turn. */
export async function startSteadyApp(name: string, nodes: readonly Broker[]) {
  const { rabbit, consumers, becomes, eventsOf } = await watchApp({
    prefix: unique(name),
    connection: { urls: nodes.map(({ url }) => url), heartbeat: '5s', connectTimeout: '2m' },
    queues: { [name]: { type: 'quorum', retry: { delays: [DELAY] } } },
  });
  const messages: Message[] = [];
  await consumers.subscribe<number>(name, (id, { attempt }) => {
    const message = messages[id]!;
    if (message.kind === 'retried' && attempt === 1) throw new Error('Fails once');
    message.handledAt ??= Date.now();
  });

  async function send() {
    const id = messages.length;
    const message: Message = { kind: KINDS[id % KINDS.length]!, sentAt: Date.now() };
    messages.push(message);
    const delay = message.kind === 'delayed' ? DELAY : 0;
    message.outcome = await outcomeOf(rabbit.send(name, id, { delay }));
  }
  const calls: Promise<void>[] = [];
  const timer = setInterval(() => calls.push(send()), INTERVAL);
  onTestFinished(() => clearInterval(timer));

  return {
    becomes,
    eventsOf,
    /** Resolves once every call has settled. */
    async stopSending() {
      clearInterval(timer);
      await Promise.all(calls);
    },
    /** Lists the kinds of message for which nothing that was sent since that time has been handled. */
    kindsNotHandledSince: (since: number) =>
      KINDS.filter(
        (kind) => !messages.some((one) => one.kind === kind && one.sentAt >= since && one.handledAt),
      ),
    /** How many calls failed, by kind and code. */
    failures() {
      const counts: Record<string, Record<string, number>> = {};
      for (const { kind, outcome } of messages) {
        if (!outcome || outcome === 'confirmed') continue;
        const codes = (counts[kind] ??= {});
        codes[outcome] = (codes[outcome] ?? 0) + 1;
      }
      return counts;
    },
    missing: () => messages.filter(({ outcome, handledAt }) => outcome === 'confirmed' && !handledAt),
    early: () =>
      messages.filter(
        ({ kind, sentAt, handledAt = Infinity }) => kind !== 'plain' && handledAt < sentAt + DELAY,
      ),
  };
}
