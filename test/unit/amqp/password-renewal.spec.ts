import type { PasswordFunction } from 'nestjs-warren';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { ConnectionPassword } from '../../../src/amqp/connection/connection-password.js';
import type { Connection } from '../../../src/amqp/connection/connection.js';

const MINUTE = 60_000;
const never = () => new Promise<never>(() => {});
const validFor = (lifetime: number) => ({ password: `at ${Date.now()}`, expiresAt: Date.now() + lifetime });

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

/** Logs in with a password that is valid for ten minutes, unless `first` says otherwise. */
async function logIn(later: PasswordFunction, first: ReturnType<PasswordFunction> = validFor(10 * MINUTE)) {
  const passwordFunction = vi.fn(later).mockReturnValueOnce(first);
  const events: string[] = [];
  const password = new ConnectionPassword(passwordFunction, 30_000, 'publisher', ({ type }) =>
    events.push(type),
  );
  const updateSecret = vi.fn<Connection['updateSecret']>(async () => {});
  const onExpired = vi.fn();
  onTestFinished(() => password.close());
  await password.forLogin();
  password.startRenewing({ updateSecret } as unknown as Connection, onExpired);
  return { password, passwordFunction, events, updateSecret, onExpired };
}

it.each([10 * MINUTE, 100 * 24 * 60 * MINUTE])('renews at half of a lifetime of %d ms', async (lifetime) => {
  const { updateSecret, onExpired } = await logIn(() => validFor(lifetime), validFor(lifetime));

  await vi.advanceTimersByTimeAsync(1.5 * lifetime);

  expect(updateSecret.mock.calls.flat()).toEqual([0.5, 1, 1.5].map((part) => `at ${part * lifetime}`));
  expect(onExpired).not.toHaveBeenCalled();
});

it('starts no timer for a password without an expiry', async () => {
  await logIn(never, 'plain');

  expect(vi.getTimerCount()).toBe(0);
});

it('asks a cache again until it has a new password, and sends only that one', async () => {
  const cached = validFor(10 * MINUTE);
  const { passwordFunction, updateSecret, events, onExpired } = await logIn(() =>
    cached.expiresAt - Date.now() > 10_000 ? cached : validFor(10 * MINUTE),
  );

  await vi.advanceTimersByTimeAsync(11 * MINUTE);

  expect(passwordFunction).toHaveBeenCalledTimes(7);
  expect(updateSecret).toHaveBeenCalledOnce();
  expect(events).toEqual(['password.renewed']);
  expect(onExpired).not.toHaveBeenCalled();
});

it('keeps the connection when the same password gets a later expiry', async () => {
  const lease = () => ({ password: 'same', expiresAt: new Date(Date.now() + MINUTE) });
  const { updateSecret, onExpired } = await logIn(lease, lease());

  await vi.advanceTimersByTimeAsync(10 * MINUTE);

  expect(updateSecret).not.toHaveBeenCalled();
  expect(onExpired).not.toHaveBeenCalled();
});

it.each([
  ['throws', () => Promise.reject(new Error('down')), 'threw'],
  ['hangs', never, 'did not return within'],
])('tries again while the function %s', async (_, broken, failure) => {
  const { password, updateSecret, onExpired } = await logIn(() =>
    Date.now() < 7 * MINUTE ? broken() : validFor(10 * MINUTE),
  );

  await vi.advanceTimersByTimeAsync(6 * MINUTE);
  expect(password.failure).toContain(failure);

  await vi.advanceTimersByTimeAsync(5 * MINUTE);
  expect(password.failure).toBeUndefined();
  expect(updateSecret).toHaveBeenCalledOnce();
  expect(onExpired).not.toHaveBeenCalled();
});

it.each([
  ['the function keeps failing', () => Promise.reject(new Error('down')), 'function threw'],
  ['the password stays the same', () => ({ password: 'at 0', expiresAt: 10 * MINUTE }), 'valid for longer'],
  ['the broker does not answer', () => validFor(10 * MINUTE), 'did not confirm'],
])('gives up the connection a second before the expiry if %s', async (_, later, reason) => {
  const { updateSecret, onExpired } = await logIn(later);
  updateSecret.mockImplementation(never);

  await vi.advanceTimersByTimeAsync(10 * MINUTE - 1001);
  expect(onExpired).not.toHaveBeenCalled();

  await vi.advanceTimersByTimeAsync(1);
  expect(onExpired).toHaveBeenCalledExactlyOnceWith(expect.stringContaining(reason));
});

it('aborts a running call, and leaves no timer, when the connection ends', async () => {
  const { password, passwordFunction, events } = await logIn(never);
  await vi.advanceTimersByTimeAsync(5 * MINUTE);

  password.stopRenewing();
  await vi.advanceTimersByTimeAsync(0);

  expect(passwordFunction.mock.calls[1]![0].signal.aborted).toBe(true);
  expect(vi.getTimerCount()).toBe(0);
  expect(events).toEqual([]);
});
