import { InvalidArgumentError, Option } from 'commander';
import type { DeadLetterSelection } from '../../admin/dead-letters/selection.js';
import { quote } from '../../message/message.js';
import { managementUrlOption } from '../options.js';

export interface SelectionOptions extends Pick<DeadLetterSelection, 'search' | 'match' | 'limit'> {
  readonly id?: readonly string[];
  readonly fingerprint?: readonly string[];
  readonly group?: readonly string[];
  readonly reason?: readonly string[];
  readonly header?: Readonly<Record<string, string>>;
  readonly inPlace?: boolean;
}

export function selectionOptions(): Option[] {
  return [
    repeatable('--id <messageId>', 'only the message with this id, or with the one id that starts so'),
    repeatable('--fingerprint <hash>', 'only this message, if it has no id or shares it'),
    repeatable('--group <id>', 'only this group of "warren dlq groups"'),
    repeatable('--reason <reason>', 'only messages that were parked for this reason'),
    new Option('--header <name=value>', 'only messages with this header; can be repeated').argParser(
      addHeader,
    ),
    new Option('--search <text>', 'only messages whose body, headers or id contain this text, in any case'),
    new Option('--match <text>', 'only messages whose reason, error, routing key or body contains this text'),
    new Option('--limit <count>', 'at most this many messages, oldest first').argParser((text) => {
      if (/^\d{1,15}$/.test(text)) return Number(text);
      throw new InvalidArgumentError('Expected a whole number.');
    }),
    new Option(
      '--in-place',
      "requeue a quorum queue's messages instead of copying them; this counts toward its delivery limit",
    ),
    managementUrlOption('to check for a delivery limit before reading a quorum queue in place'),
  ];
}

export function dryRunOption(): Option {
  return new Option('--dry-run', 'show what would be done, and change nothing');
}

export function selectionOf(options: SelectionOptions): DeadLetterSelection {
  const { id, fingerprint, group, reason, header: headers, search, match, limit } = options;
  const all = Object.entries({ id, fingerprint, group, reason, headers, search, match, limit });
  return Object.fromEntries(all.filter(([, value]) => value !== undefined));
}

function repeatable(flags: string, description: string): Option {
  return new Option(flags, `${description}; can be repeated`).argParser(
    (value, earlier: string[] | undefined) => [...(earlier ?? []), value],
  );
}

function addHeader(text: string, earlier: Record<string, string> | undefined): Record<string, string> {
  const [, name, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Expected name=value, such as tenant=acme.');
  if (earlier && Object.hasOwn(earlier, name))
    throw new InvalidArgumentError(
      `A message has one value for ${quote(name)}. Run the command once for each.`,
    );
  return { ...earlier, [name]: value };
}
