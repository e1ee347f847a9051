import { CronTimes } from '../util/cron.js';
import { errorMessage } from '../util/errors.js';
import { child, type ConfigNode, entriesOf, toData } from './config-node.js';
import { BUILT_IN_EXCHANGES } from './exchange-resolver.js';
import { closestMatch, escape, type Problems, quote, type ReportProblem } from './problems.js';
import { type ScheduleInput, scheduleSchema } from './schema.js';
import type { ScheduleSettings, Settings } from './settings.js';
import type { Definitions } from './topology-definitions.js';
import { validate } from './validate.js';

/** A message id has at most 255 bytes, and a recurring message's id is its key, `@` and an ISO time. */
const MAX_KEY_BYTES = 230;

/** Resolves the `schedules` section of recurring messages. */
export function resolveSchedules(
  section: ConfigNode | undefined,
  definitions: Definitions,
  limits: Settings['limits'],
  problems: Problems,
): ScheduleSettings[] {
  return entriesOf(section).map(([key, tree]) => {
    const { input } = validate(scheduleSchema, tree, problems);
    const report: ReportProblem = (path, message) => problems.addAt(tree, path, message);
    if (!/^\P{Cc}+$/u.test(key) || Buffer.byteLength(key) > MAX_KEY_BYTES) {
      const message = `the key is part of each message id; use 1 to ${MAX_KEY_BYTES} bytes, with no control characters`;
      problems.add({ path: tree.path, at: tree.keyAt }, message);
    }
    const { cron = '', timeZone = 'UTC', missed = 'once', headers = {}, partitionKey } = input;
    checkTimes(cron, timeZone, report);
    const address = resolveAddress(input, definitions, tree, report);
    const payload = resolvePayload(child(tree, 'payload'), limits.messageBytes, report);
    const optional = partitionKey === undefined ? {} : { partitionKey };
    return {
      key,
      cron: cron.trim().replace(/\s+/g, ' '),
      timeZone,
      missed,
      headers,
      payload,
      ...address,
      ...optional,
    };
  });
}

function checkTimes(cron: string, timeZone: string, report: ReportProblem): void {
  const isZone = isTimeZone(timeZone);
  if (!isZone)
    report(['timeZone'], `${quote(timeZone)} is not a time zone; use an IANA name such as Europe/Berlin`);
  const advice = "write five fields in quotes, such as '30 2 * * *', or six with seconds first";
  if (cron.trim() === '') return report(['cron'], `this key is required; ${advice}`);
  try {
    if (new CronTimes(cron, isZone ? timeZone : 'UTC').next(1, Date.now()).length === 0)
      report(['cron'], `${quote(cron)} matches no date; check the day and the month`);
  } catch (error) {
    const reason = errorMessage(error).replace(/^CronPattern: |\.$/g, '');
    const detail = /\bparts\b/.test(reason) ? '' : ` (${escape(reason)})`;
    report(['cron'], `${quote(cron)} is not a cron expression${detail}; ${advice}`);
  }
}

function isTimeZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone }));
  } catch {
    return false;
  }
}

function resolveAddress(
  { exchange, routingKey, queue }: ScheduleInput,
  { exchanges, queues }: Definitions,
  tree: ConfigNode,
  report: ReportProblem,
): Pick<ScheduleSettings, 'exchange' | 'routingKey'> {
  const checkKey = (kind: 'exchange' | 'queue', key: string, known: readonly string[]): void => {
    if (known.includes(key)) return;
    const match = closestMatch(key, known);
    const advice = match
      ? `did you mean ${quote(match)}?`
      : 'add it, with declare: false if another service owns it';
    report([kind], `${quote(key)} is not defined under ${kind}s; ${advice}`);
  };
  if (queue !== undefined) {
    if (exchange !== undefined || routingKey !== undefined)
      report(['queue'], 'give either queue, or exchange with routingKey; remove one of them');
    checkKey('queue', queue, queues.map(keyOf));
    if (queues.some(({ key, input }) => key === queue && input.perInstance))
      report(
        ['queue'],
        'a perInstance queue ends with its instance; publish to an exchange that it is bound to',
      );
    return { exchange: '', routingKey: queue };
  }
  if (exchange === undefined) {
    if (!child(tree, 'queue')?.rejected)
      report(['exchange'], 'the message has no destination; give exchange with routingKey, or queue');
    return { exchange: '', routingKey: '' };
  }
  checkKey('exchange', exchange, [...exchanges.map(keyOf), ...BUILT_IN_EXCHANGES.keys()]);
  const { type = 'topic', internal } = exchanges.find(({ key }) => key === exchange)?.input ?? {};
  if (internal) report(['exchange'], 'the exchange is internal; publish to an exchange that routes to it');
  if (routingKey === undefined && ['topic', 'direct'].includes(BUILT_IN_EXCHANGES.get(exchange) ?? type))
    report(['routingKey'], 'this exchange routes by key; give a routingKey');
  if (routingKey?.includes('\0'))
    report(['routingKey'], 'PostgreSQL cannot store a NUL character; remove it');
  return { exchange, routingKey: routingKey ?? '' };
}

function keyOf({ key }: { readonly key: string }): string {
  return key;
}

/** The payload keeps its YAML types, so that `7` is a number and `'7'` is text. */
function resolvePayload(tree: ConfigNode | undefined, maxBytes: number, report: ReportProblem): unknown {
  const payload = (tree && toData(tree, true)) ?? {};
  try {
    const bytes = Buffer.isBuffer(payload) ? payload.length : Buffer.byteLength(JSON.stringify(payload));
    if (bytes > maxBytes)
      report(['payload'], 'the payload is larger than limits.messageBytes; make it smaller');
  } catch {
    report(['payload'], 'the payload cannot be written as JSON; use text, numbers, lists and sections');
  }
  return payload;
}
