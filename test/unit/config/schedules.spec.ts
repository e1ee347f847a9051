import { describe, expect, it } from 'vitest';
import { expectOneProblem, load, problemsOf } from './load-helpers.js';

const TOPOLOGY =
  'exchanges: { shop: {}, all: { type: fanout }, inner: { internal: true } }\nqueues: { jobs: {}, own: { perInstance: true } }\n';
const file = (entry: string) => `${TOPOLOGY}schedules:\n  a: { ${entry} }\n`;

describe('schedules', () => {
  it('have defaults, and a payload that keeps its YAML types', () => {
    expect(load(file("cron: ' 0/5  * * * * ', queue: jobs")).schedules).toEqual([
      {
        key: 'a',
        cron: '0/5 * * * *',
        timeZone: 'UTC',
        exchange: '',
        routingKey: 'jobs',
        payload: {},
        headers: {},
        missed: 'once',
      },
    ]);
    const entry =
      "cron: '@daily', exchange: all, missed: SKIP, payload: { n: 7, text: '7', on: true, list: [null] }";
    expect(load(`\uFEFF${file(entry).replaceAll('\n', '\r\n')}`).schedules).toMatchObject([
      {
        exchange: 'all',
        routingKey: '',
        missed: 'skip',
        payload: { n: 7, text: '7', on: true, list: [null] },
      },
    ]);
    expect(load('schedules:\n').schedules).toEqual([]);
  });

  it('report each problem with its line', () => {
    const yaml = `${TOPOLOGY}schedules:\n  a:\n    cron: 61 * * * *\n    timeZone: Europe/Berln\n    queue: job\n`;
    expect(problemsOf(yaml)).toEqual([
      expect.stringMatching(/^rabbit.yaml:5:11 {2}schedules.a.cron: "61 .*\(Invalid value for minute: 61\)/),
      expect.stringMatching(/^rabbit.yaml:6:15 {2}schedules.a.timeZone: "Europe\/Berln" is not a time zone/),
      expect.stringMatching(/^rabbit.yaml:7:12 {2}schedules.a.queue: .*did you mean "jobs"/),
    ]);
  });

  it.each([
    ['queue: jobs', 'cron: this key is required'],
    ["cron: '* * *', queue: jobs", 'write five fields'],
    ["cron: '0 0 0 1 1 * 2040', queue: jobs", 'write five fields'],
    ["cron: '2040-01-01T00:00:00', queue: jobs", 'is not a cron expression'],
    ["cron: '0 0 30 2 *', queue: jobs", 'matches no date'],
    ['cron: [1], queue: jobs', 'is not text'],
    ["cron: '@daily'", 'has no destination'],
    ["cron: '@daily', queue: jobs, exchange: shop", 'give either queue'],
    ["cron: '@daily', queue: own", 'a perInstance queue'],
    ["cron: '@daily', exchange: shop", 'give a routingKey'],
    ["cron: '@daily', exchange: inner, routingKey: k", 'is internal'],
    ["cron: '@daily', exchange: shap, routingKey: k", 'did you mean "shop"'],
    ["cron: '@daily', queue: jobs, timezone: UTC", 'did you mean "timeZone"'],
    ["cron: '@daily', queue: jobs, missed: never", 'use one of once, skip, all'],
  ])('refuse { %s }', (entry, problem) => expectOneProblem(file(entry), problem));

  it.each(['x'.repeat(231), '"a\\nb"', '""'])('refuse a key that cannot be in a message id (%#)', (key) => {
    expectOneProblem(file("cron: '@daily', queue: jobs").replace('  a:', `  ${key}:`), 'rabbit.yaml:4:3');
  });

  it('refuse a payload that cannot be sent', () => {
    const entry = "cron: '@daily', queue: jobs, payload: too long";
    expectOneProblem(`${file(entry)}limits: { messageBytes: 4 }`, 'larger than limits.messageBytes');
    expectOneProblem(file(entry), 'cannot be written as JSON', {
      config: { schedules: { a: { payload: 1n } } },
    });
  });
});
