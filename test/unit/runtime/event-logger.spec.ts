import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { systemClock } from '../../../src/util/clock.js';
import { EventLogger } from '../../../src/runtime/event-logger.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function start(onWrite = () => {}) {
  const lines: string[] = [];
  const write = (line: string) => (lines.push(line), onWrite());
  const log = new EventLogger({ log: write, warn: write, error: write }, systemClock);
  const park = (times: number, queue = 'orders', cause = 'No good') => {
    const event = { connection: 'default', queue, messageId: 'm', attempts: 1, cause, error: cause };
    for (let n = 0; n < times; n++) log.record({ ...event, type: 'message.parked', reason: 'exhausted' });
  };
  return { log, lines, park };
}

it('writes ten lines on a subject in ten seconds, then the suppressed count, and then starts over', () => {
  const { lines, park } = start();

  park(1000);
  vi.advanceTimersByTime(9999);
  expect(lines).toHaveLength(10);

  vi.advanceTimersByTime(1);
  expect(lines.slice(10)).toEqual(['990 more parked messages of queue "orders" were not logged one by one']);
  park(1);
  expect(lines).toHaveLength(12);
});

it('throttles each queue separately from other queues and from outages', () => {
  const { log, lines, park } = start();

  park(1000);
  park(1, 'mail');
  log.record({ type: 'connection.down', connection: 'default', role: 'consumer', reason: 'Lost it' });

  expect(lines.slice(10)).toEqual([expect.stringContaining('"mail"'), expect.stringContaining('Lost it')]);
});

it('writes the pending suppressed count when it closes, and leaves no timer', () => {
  const { log, lines, park } = start();

  park(11);
  log.close();
  park(1, 'mail');

  expect(lines[10]).toMatch(/^1 more parked/);
  expect(vi.getTimerCount()).toBe(0);
});

it('survives a logger that throws, also in the timer that logs the suppressed count', () => {
  const { lines, park } = start(() => {
    throw new Error('The disk is full');
  });

  park(11);
  vi.advanceTimersByTime(10_000);

  expect(lines[10]).toMatch(/^1 more parked/);
});

it('keeps a long cause with line breaks to one bounded line', () => {
  const { lines, park } = start();

  park(1, 'orders', `first\nsecond ${'x'.repeat(100_000)}`);

  expect(lines[0]).toContain('first\\u000asecond');
  expect(lines[0]!.length).toBeLessThan(2100);
});

it('logs a failing password function once, and then its recovery', () => {
  const { log, lines } = start();
  const source = { connection: 'default', role: 'consumer' } as const;

  log.record({ ...source, type: 'password.renewed', expiresAt: 1 });
  for (let n = 0; n < 3; n++) log.record({ ...source, type: 'password.failed', reason: 'It threw' });
  for (let n = 0; n < 2; n++) log.record({ ...source, type: 'password.renewed', expiresAt: 2 });

  expect(lines).toEqual(['It threw', 'The connection.password function works again']);
});
