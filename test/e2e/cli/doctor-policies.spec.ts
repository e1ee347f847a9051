import { describe, expect, it } from 'vitest';
import { about, applyFix, coupons, doctor, type Entry, setPolicy } from './doctor-helpers.js';
import { api, managed, testVhost, type TestVhost } from '../../support/test-vhost.js';

const DEAD_LETTERS = { 'dead-letter-exchange': 'dlx', 'dead-letter-routing-key': 'dead' };

/** Declares a dead-letter exchange with a queue that collects every message it receives. */
async function withDeadLetterQueue({ broker }: TestVhost) {
  const channel = await broker.channel();
  await channel.assertExchange('dlx', 'fanout');
  await channel.assertQueue('dead-letters');
  await channel.bindQueue('dead-letters', 'dlx', '');
}

async function diff({ warren }: TestVhost): Promise<{ code: number | null; findings: Entry[] }> {
  const { code, json } = await warren('diff', '--json', '--ignore-extra', ...managed);
  return { code, findings: json().findings };
}

describe('warren doctor, under policies', () => {
  it("shows over AMQP that delayed messages lose their key, and sends no canary to the user's queues", async () => {
    const here = await testVhost(coupons);
    await withDeadLetterQueue(here);
    await setPolicy(here, 'all', '.*', { ...DEAD_LETTERS, 'alternate-exchange': 'dlx' });

    const { code, findings } = await doctor(here);

    expect([code, about(findings, 'canary')]).toEqual([1, expect.stringContaining('routing key "dead"')]);
    expect(await here.broker.count('dead-letters')).toBe(0);
    expect(await here.names('queues')).toEqual(['dead-letters']);
    await applyFix(findings[0]!);
    expect((await doctor(here)).findings).toEqual([]);
  });

  it.each(['^coupon', '\\.dlq$'])('shows over AMQP a delivery limit on %s', async (pattern) => {
    const here = await testVhost(coupons);
    await setPolicy(here, 'limit', pattern, { 'delivery-limit': 3 });

    const { findings } = await doctor(here);

    expect(about(findings, 'policy')).toMatch(/read 4 times.*delivery-limit on queue "coupon.release.dlq"/);
    await applyFix(findings[0]!);
    expect((await doctor(here)).findings).toEqual([]);
  });

  it('respects priority, apply-to and the type of a queue, before anything is declared', async () => {
    const here = await testVhost(coupons);
    await Promise.all([
      setPolicy(here, 'outranked', '\\.dlq$', { expires: 60_000 }, { priority: 1 }),
      setPolicy(here, 'winner', '(?i)DLQ$', { 'message-ttl': 60_000 }, { priority: 2 }),
      setPolicy(here, 'exchanges', '.*', { expires: 60_000 }, { priority: 3, 'apply-to': 'exchanges' }),
      setPolicy(
        here,
        'classic',
        '.*',
        { expires: 60_000, 'queue-mode': 'lazy' },
        { priority: 4, 'apply-to': 'queues' },
      ),
      setPolicy(here, 'cap', '^coupon\\.release$', { 'max-length': 5 }),
      setPolicy(here, 'pcre', '\\Anothing', { expires: 60_000 }),
    ]);

    const { findings, notes, unchecked } = await doctor(here, ...managed);

    expect(findings).toMatchObject([
      { message: expect.stringMatching(/"winner" sets message-ttl 60000 on queue "coupon.release.dlq"/) },
    ]);
    expect(findings[0]!.command).toContain('--priority 5');
    expect(about(notes, 'policy')).toMatch(/"cap" sets max-length 5 on queue "coupon.release"/);
    expect(about(unchecked, 'policy')).toContain('"pcre"');
    await here.warren('apply');
    const declared = await api('GET', `queues/${here.vhost}?disable_stats=true`);
    expect(declared.flatMap(({ policy }: { policy?: string }) => policy || []).toSorted()).toEqual([
      'cap',
      'winner',
    ]);
  });
});

describe('warren diff, under policies', () => {
  it.each([
    [DEAD_LETTERS, /dead-letter-routing-key "dead" on queues "warren.delay.*loses its routing key/],
    [{ 'dead-letter-exchange': 'dlx' }, /on queue "warren.delay.v1.sink".*also becomes a dead letter/],
    [{ 'delivery-limit': 3 }, /delivery-limit 3 on queue "coupon.release.dlq"/],
    [{ 'message-ttl': 5000 }, /wait.10000".*arrive early/],
    [{ 'max-length': 1000 }, /max-length 1000 on queues "warren.delay.*refused/],
    [{ overflow: 'drop-head' }, /on queue "coupon.release": the broker dead-letters without confirms/],
    [{ 'alternate-exchange': 'dlx' }, /alternate-exchange on exchanges? "warren.delay.v1.level/],
  ])(
    'counts a policy for everything with %j, until the suggested overrides are set',
    async (definition, effect) => {
      const here = await testVhost(coupons);
      await here.startApp();
      await setPolicy(here, 'all', '.*', definition);

      const { code, findings } = await diff(here);

      expect(code).toBe(1);
      expect(about(findings, 'policy')).toMatch(effect);
      await Promise.all(findings.map(applyFix));
      expect(await diff(here)).toEqual({ code: 0, findings: [] });
    },
  );

  it('says that an operator policy cannot be overridden, and what its operator can do', async () => {
    const here = await testVhost(coupons);
    await here.startApp();
    await api('PUT', `operator-policies/${here.vhost}/plan`, {
      pattern: '.*',
      definition: { expires: 2_419_200_000 },
      'apply-to': 'queues',
    });

    const { code, stdout } = await here.warren('diff', ...managed);

    expect(stdout).toMatch(/operator policy "plan" sets expires 2419200000 on queue "coupon.release.dlq"/);
    expect(stdout).toMatch(/operator policy "plan" sets expires 2419200000 on queues "warren.delay/);
    expect(stdout).toMatch(/can override an operator policy.*\n +rabbitmqctl set_operator_policy/);
    expect(code).toBe(1);
    await Promise.all((await diff(here)).findings.map(applyFix));
    expect(await diff(here)).toEqual({ code: 0, findings: [] });
  });

  it('prints an override command that the shell and the broker parse correctly, whatever the names', async () => {
    const name = "it's $(echo x) `y` (a|b)+ é[2J";
    const here = await testVhost({ queues: { odd: { name, retry: false } } });
    await here.warren('apply');
    await setPolicy(here, 'ttl', 'dlq$', { 'message-ttl': 1000 });

    const { stdout } = await here.warren('diff', ...managed);
    await applyFix({ code: '', message: '', command: /rabbitmqctl .*/.exec(stdout)![0] });

    const queues = await api('GET', `queues/${here.vhost}?disable_stats=true`);
    expect(queues.filter(({ policy }: { policy?: string }) => policy)).toMatchObject([
      { name: `${name}.dlq`, policy: expect.stringMatching(/^shield-/) },
    ]);
  });
});
