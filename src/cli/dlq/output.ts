import { isUtf8 } from 'node:buffer';
import { inspect } from 'node:util';
import ms from 'ms';
import type { DeadLetter } from '../../admin/dead-letters/dead-letter.js';
import { fingerprintOf } from '../../admin/dead-letters/fingerprint.js';
import type { ParkingQueue } from '../../admin/dead-letters/parking-queue.js';
import type {
  Coverage,
  FailureGroups,
  ParkedMessageDetail,
  QueueOverview,
} from '../../admin/dead-letters/triage.js';
import { describesOneDelivery } from '../../message/headers.js';
import { quote } from '../../message/message.js';
import { pluralize } from '../format.js';
import { styled, type Terminal } from '../terminal.js';

const PREVIEW_BYTES = 160;
const SHOWN_CHARACTERS = 10_000;

export function describeMessages(count: number, { sourceQueue, name }: ParkingQueue): string {
  return `${pluralize(count, 'message')} from ${quote(sourceQueue)} in ${quote(name)}`;
}

export function printOverview(rows: readonly QueueOverview[], terminal: Terminal): void {
  const width = Math.max('queue'.length, ...rows.map(({ queue }) => queue.length));
  const columns = (queue: string, ...counts: (string | number | null)[]): string =>
    queue.padEnd(width) + counts.map((count) => String(count ?? '-').padStart(11)).join('');
  terminal.line(styled('bold', columns('queue', 'parked', 'ready', 'consumers')));
  for (const { queue, parked, messages, consumers, sharedWith, problem } of rows) {
    const line = columns(queue, parked, messages, consumers);
    const shared =
      parked && sharedWith.length > 0 ? `parked together with ${sharedWith.join(', ')}` : undefined;
    const note = problem ?? shared;
    terminal.line(parked ? styled('yellow', line) : line, note === undefined ? '' : `  ${note}`);
  }
  const [first] = rows;
  if (first?.parked) terminal.line(`To see why messages failed, run: warren dlq groups ${first.queue}`);
  else if (rows.every(({ parked, parkingQueue }) => parked === 0 || parkingQueue === null))
    terminal.line('No message is parked.');
}

export function printGroups({ groups }: FailureGroups, terminal: Terminal): void {
  for (const { id, count, reason, error, errorType, firstSeen, lastSeen } of groups) {
    const seen = firstSeen && lastSeen ? `, first ${ago(firstSeen)}, last ${ago(lastSeen)}` : '';
    const cause = styled('yellow', reason ?? 'no reason given');
    terminal.line(styled('bold', id), `  ${pluralize(count, 'message')}, `, cause, seen);
    if (error !== null) terminal.line('  ', withType(error, errorType));
  }
}

/** Warns if a command saw fewer messages than the queue had, for another reason than `--limit`. */
export function warnIfPartial(
  { read, total }: Coverage,
  limit: number | undefined,
  terminal: Terminal,
): void {
  if (read === total || limit !== undefined) return;
  const text = `Read only ${read} of ${pluralize(total, 'message')}. The others expired, or another client took them.`;
  terminal.note(styled('yellow', 'warning: '), text);
}

export function printDeadLetter(
  letter: DeadLetter,
  terminal: Terminal,
  shown: { readonly stack?: boolean; readonly fingerprint: boolean },
): void {
  const { content } = letter;
  printFailure(letter, terminal, shown);
  const preview = content.toString('utf8', 0, PREVIEW_BYTES) + (content.length > PREVIEW_BYTES ? '...' : '');
  const body = isUtf8(content) ? preview : `(${pluralize(content.length, 'byte')}, not text)`;
  terminal.line('  ', styled('dim', body));
}

export function printDetail(detail: ParkedMessageDetail, terminal: Terminal): void {
  const { text, size, properties } = detail;
  printFailure(detail, terminal, { stack: true, fingerprint: true });
  for (const [name, value] of Object.entries(properties.headers)) {
    if (describesOneDelivery(name)) continue;
    terminal.line(
      styled('cyan', name),
      ': ',
      typeof value === 'string' ? value : inspect(value, { breakLength: Infinity }),
    );
  }
  terminal.line(styled('dim', `${properties.contentType ?? 'no content type'}, ${pluralize(size, 'byte')}`));
  if (text !== undefined) terminal.document(text.slice(0, SHOWN_CHARACTERS).replaceAll('\r\n', '\n'));
  if (text === undefined || text.length > SHOWN_CHARACTERS)
    terminal.line(
      styled(
        'dim',
        `(${text === undefined ? 'not text' : 'shortened'}; --save-body writes all of it to a file)`,
      ),
    );
}

export function toJson(letter: DeadLetter): object {
  const { content, ...facts } = letter;
  const bodyEncoding = isUtf8(content) ? 'utf8' : 'base64';
  return { ...facts, fingerprint: fingerprintOf(letter), body: content.toString(bodyEncoding), bodyEncoding };
}

function printFailure(
  letter: DeadLetter,
  terminal: Terminal,
  shown: { readonly stack?: boolean; readonly fingerprint: boolean },
): void {
  const { messageId, reason, attempts, failedAt, routingKey, error, errorType, stackTrace } = letter;
  const facts = [
    attempts === undefined ? [] : pluralize(attempts, 'attempt'),
    failedAt ? ago(failedAt) : [],
    `key ${quote(routingKey)}`,
    shown.fingerprint ? `fingerprint ${fingerprintOf(letter)}` : [],
  ].flat();
  const cause = styled('yellow', reason ?? 'no reason given');
  terminal.line(styled('bold', messageId ?? '(no id)'), '  ', cause, `, ${facts.join(', ')}`);
  const errorLines =
    shown.stack && stackTrace
      ? stackTrace.split('\n')
      : error === undefined
        ? []
        : [withType(error, errorType)];
  for (const line of errorLines) terminal.line('  ', line);
}

function withType(error: string, errorType: string | undefined): string {
  return errorType === undefined || errorType === 'Error' ? error : `${errorType}: ${error}`;
}

function ago(time: Date): string {
  return `${ms(Math.max(Date.now() - time.getTime(), 0))} ago`;
}
