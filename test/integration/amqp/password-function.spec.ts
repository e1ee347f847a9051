import { inspect } from 'node:util';
import type { PasswordFunction } from 'nestjs-warren';
import { describe, expect, it, vi } from 'vitest';
import { brokerUrl, captureLogs, startApp, startProxy } from '../../support/index.js';
import { behindProxy, failureOf, watchApp } from '../../support/watch-app.js';

const SECRET = 'pl4nted';
const rightPassword = decodeURIComponent(new URL(brokerUrl).password) || 'guest';
const never = () => new Promise<never>(() => {});
const fail = (thrown: unknown = new Error(`POST /token?client_secret=${SECRET}`)): never => {
  throw thrown;
};

/** The default timeout is longer than the test's, so a test passes only if start-up fails without waiting for it. */
const refusalOf = (password: () => unknown, connectTimeout = '1h') =>
  failureOf(startApp({ config: { connection: { password: password as PasswordFunction, connectTimeout } } }));

describe('start-up with a password function', () => {
  const refused = Object.assign(new Error(SECRET), { code: 'ECONNREFUSED' });

  it.each([
    ['throws', () => fail(), 'CONNECTION_FAILED', 'threw an error'],
    ['rejects with text', () => Promise.reject(SECRET), 'CONNECTION_FAILED', 'threw an error'],
    [
      'cannot fetch',
      async () => fail(new TypeError(SECRET, { cause: refused })),
      'CONNECTION_FAILED',
      'threw TypeError (ECONNREFUSED)',
    ],
    [
      'has a getter that throws',
      () => Object.defineProperty({}, 'password', { get: () => fail() }),
      'CONNECTION_FAILED',
      'threw an error',
    ],
    ['returns nothing', () => undefined, 'INVALID_CONFIG', 'returned undefined'],
    ['returns empty text', () => '', 'INVALID_CONFIG', 'an empty password'],
    ['returns a NUL', () => `${SECRET}\0`, 'INVALID_CONFIG', 'NUL character'],
    ['uses another key', () => ({ access_token: SECRET }), 'INVALID_CONFIG', '{ password, expiresAt }'],
    [
      'gives a bad expiry',
      () => ({ password: SECRET, expiresAt: SECRET }),
      'INVALID_CONFIG',
      'invalid expiresAt',
    ],
    [
      'gives the expiry in seconds',
      () => ({ password: SECRET, expiresAt: Date.now() / 1000 + 60 }),
      'INVALID_CONFIG',
      'not in seconds',
    ],
    ['returns a wrong password', () => SECRET, 'ACCESS_REFUSED', 'function returns'],
  ])('fails at once, and shows no secret, if it %s', async (_, password, code, text) => {
    const error = await refusalOf(password);

    expect(error).toMatchObject({ code, message: expect.stringContaining(text) });
    expect(error.message).toContain('connection.password function');
    expect(inspect([error, captureLogs().logs], { depth: null, showHidden: true })).not.toContain(SECRET);
  });

  it('fails at connectTimeout if it hangs, and aborts its signal', async () => {
    const password = vi.fn<PasswordFunction>(never);

    const error = await refusalOf(password as () => unknown, '100ms');

    expect(error.code).toBe('CONNECTION_FAILED');
    expect(error.message).toMatch(/connection\.password function (has|did) not return/);
    expect(password.mock.calls.map(([{ signal }]) => signal.aborted)).toEqual([true, true]);
  });

  it('asks again after one refusal, since the password may just have been rotated', async () => {
    const password = vi.fn(() => rightPassword).mockReturnValueOnce('old');

    expect((await watchApp({ connection: { password } })).health().status).toBe('up');
    expect(password).toHaveBeenCalledTimes(3);
  });

  it('goes on to the next node of a cluster', async () => {
    const down = await startProxy();
    down.refuse();

    const { health } = await watchApp({
      connection: { urls: [down.url, brokerUrl], password: () => rightPassword },
    });

    expect(health().status).toBe('up');
    expect(down.attempts()).toBe(2);
  });

  it('keeps calling it with waitForBroker: false', async () => {
    const password = vi.fn<PasswordFunction>(() => fail());
    const { health, becomes } = await watchApp({ connection: { password, waitForBroker: false } });
    await expect.poll(() => health().message).toContain('function threw');

    password.mockReturnValue(rightPassword);

    await becomes('up');
  });
});

describe('a running app with a password function', () => {
  it.each([
    ['throws', () => fail(), 'threw'],
    ['hangs', never, 'did not return within'],
    ['returns nothing', () => undefined as never, 'returned undefined'],
  ])('reconnects after it %s, and never sends the previous password', async (_, broken, reason) => {
    const password = vi.fn<PasswordFunction>(() => rightPassword);
    const { proxy, rabbit, health, becomes, collect, events, logs } = await behindProxy({
      connection: { password, connectTimeout: '1s', waitForBroker: false },
      queues: { jobs: {} },
    });
    await becomes('up');
    const handled = await collect('jobs');
    const attempts = proxy.attempts();

    password.mockImplementation(broken);
    proxy.cut();
    await expect.poll(() => health().message).toContain(reason);
    const sent = rabbit.send('jobs', 1, { timeout: '1m' });
    expect(proxy.attempts()).toBe(attempts);
    password.mockImplementation(() => rightPassword);

    await sent;
    await expect.poll(() => handled).toEqual([1]);
    expect(inspect([events, logs], { depth: null })).not.toContain(SECRET);
  });

  it('shuts down while it hangs, and does not connect when it returns', async () => {
    const waiting: (() => void)[] = [];
    const password = vi.fn<PasswordFunction>(() => rightPassword);
    const { proxy, close } = await behindProxy({ connection: { password, connectTimeout: '1h' } });
    password.mockImplementation(() => new Promise((resolve) => waiting.push(() => resolve(rightPassword))));
    proxy.cut();
    await expect.poll(() => waiting).toHaveLength(2);

    await close();
    for (const resume of waiting) resume();
    await startApp({ config: { connection: { url: proxy.url } } });

    expect(proxy.attempts()).toBe(4);
  });
});
