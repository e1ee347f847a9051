import { describe, expect, it } from 'vitest';
import { Configuration } from '../../../../src/config/configuration.js';
import { expectOneProblem, fixture, linesOf, load, save } from '../load-helpers.js';

const sample = fixture('application.yml');
const hostOf = (...args: Parameters<typeof load>) => load(...args).connection.nodes[0]!.host;

describe("a Spring file with Maven's placeholders", () => {
  const unfiltered = `spring.profiles.active: @profile@\ninfo: { v: @project.version@, all: [@a@, @b.c@-x] }\n${sample}`;
  const inProd = (keys: string) => `${unfiltered}\n---\nspring.config.activate.on-profile: prod\n${keys}`;

  it('loads where nothing depends on them', () => {
    expect(load(unfiltered)).toEqual(load(sample));
    expect(load(inProd('server.port: 80'))).toEqual(load(sample));
  });

  it.each([
    ['a setting', inProd('spring.rabbitmq.host: live')],
    ['a variable', inProd('mq.host: live').replace('host: localhost', 'host: ${mq.host:localhost}')],
  ])('asks for the profile where %s depends on it', (_, text) => {
    expectOneProblem(text, 'set SPRING_PROFILES_ACTIVE');
    expect(hostOf(text, { env: { SPRING_PROFILES_ACTIVE: 'prod' } })).toBe('live');
  });

  it('refuses one in a value that is used, unless it is quoted', () => {
    expectOneProblem(sample.replace('localhost', '@mq.host@'), 'placeholder');
    expect(load(sample.replace('password: password', "password: '@a@'")).connection.nodes[0]!.password).toBe(
      '@a@',
    );
  });
});

describe('a .properties file', () => {
  const properties = fixture('application.properties');
  const read = (text: string, env = {}) =>
    Configuration.load({ file: save(text, 'application.properties') }, { env }).settings;

  it('gives the same as its YAML', () => {
    expect(read(properties)).toEqual(load(sample));
    expect(read(`\uFEFF${properties.replaceAll('\n', '\r\n').replaceAll('=', ' : ')}`)).toEqual(load(sample));
  });

  it('has escapes, continued lines, lists, variables and documents', () => {
    const text = [
      '! a comment \\',
      'spring.profiles.active=@profile@',
      'spring.rabbitmq.addresses[0]=a:1',
      'spring.rabbitmq.addresses[1] b:2',
      'spring.rabbitmq.username=first',
      'spring.rabbitmq.username=${WHO:\\',
      '    nobody}',
      'spring.rabbitmq.password=007\\u00e9\\\\#\\:=',
      '#---',
      'spring.config.activate.on-profile=prod',
      'spring.rabbitmq.virtual-host=live',
    ].join('\n');
    const login = { username: 'nobody', password: '007é\\#:=', vhost: 'live' };

    expect(read(text, { SPRING_PROFILES_ACTIVE: 'prod' }).connection.nodes).toMatchObject([
      { host: 'a', port: 1, ...login },
      { host: 'b', port: 2, ...login },
    ]);
  });

  it.each([
    ['server.port=80', 'has no spring.rabbitmq'],
    [`${properties}queues.orders.type=quorum`, 'only in YAML'],
    [properties.replace('5672', 'high'), 'application.properties:5:22'],
    [properties.replace('=password', '=\\u12'), 'four hex digits'],
  ])('names what is wrong in it, %#', (text, problem) => {
    expect(linesOf(() => read(text))).toEqual([expect.stringContaining(problem)]);
  });
});
