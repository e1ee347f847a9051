import { quote } from '../../message/message.js';

/** Identifies a check of `warren doctor`. The codes are public: `--json` prints them and `docs/cli.md` lists them. */
export type CheckCode =
  | 'alarm'
  | 'canary'
  | 'classic-queue'
  | 'consumer-timeout'
  | 'dead-letter-retry'
  | 'dead-letter-unconfirmed'
  | 'dead-letter-unroutable'
  | 'frame-max'
  | 'heartbeat'
  | 'max-queues'
  | 'message-size'
  | 'mnesia'
  | 'option'
  | 'orphans'
  | 'permission'
  | 'policy'
  | 'product'
  | 'queue-down'
  | 'stuck'
  | 'topology';

export interface CheckResult {
  /** A `finding` breaks a guarantee and can be fixed. A `note` is a limitation due to an option or to the broker. */
  readonly level: 'ok' | 'finding' | 'note' | 'unchecked';
  readonly code: CheckCode;
  readonly message: string;
  readonly fix?: string;
  /** A shell command that applies the fix. */
  readonly command?: string;
}

export function ok(code: CheckCode, message: string): CheckResult {
  return { level: 'ok', code, message };
}

export function finding(code: CheckCode, message: string, fix: string, command?: string): CheckResult {
  return { level: 'finding', code, message, fix, command };
}

export function note(code: CheckCode, message: string, fix?: string, command?: string): CheckResult {
  return { level: 'note', code, message, fix, command };
}

export function unchecked(code: CheckCode, message: string, fix?: string): CheckResult {
  return { level: 'unchecked', code, message, fix };
}

export function isFinding({ level }: CheckResult): boolean {
  return level === 'finding';
}

export const PASS_MANAGEMENT_URL = 'Pass --management-url.';

const MAX_LISTED_NAMES = 4;

/** Formats a list of names, such as `queue "a"` or `queues "a", "b", "c", "d" and 7 more`. */
export function formatNames(noun: string, objects: readonly (string | { readonly name: string })[]): string {
  const names = [...new Set(objects.map((each) => quote(typeof each === 'string' ? each : each.name)))];
  const rest = names.length - MAX_LISTED_NAMES;
  const shown = rest > 0 ? [...names.slice(0, MAX_LISTED_NAMES), `${rest} more`] : names;
  return `${noun}${names.length === 1 ? '' : 's'} ${new Intl.ListFormat('en-GB').format(shown)}`;
}

/** Builds a `rabbitmqctl` command line, quoted so that a POSIX shell reads each name as one literal argument. */
export function rabbitmqctl(command: string, vhost: string, ...args: (string | number)[]): string {
  const word = (text: string): string =>
    /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
  return ['rabbitmqctl', command, '-p', vhost, ...args].map(String).map(word).join(' ');
}

/** A substitute for `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T>(items: readonly T[], keyOf: (item: T) => string): [T, ...T[]][] {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group) group.push(item);
    else groups.set(keyOf(item), [item]);
  }
  return [...groups.values()];
}
