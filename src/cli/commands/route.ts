import { InvalidArgumentError, Option } from 'commander';
import { quote } from '../../message/message.js';
import { partitionHeaders } from '../../message/partition-key.js';
import { resolveAddress } from '../../topology/plan.js';
import { flattenHops } from '../../topology/route-steps.js';
import { traceRoute } from '../../topology/trace-route.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { styled } from '../terminal.js';

type Headers = ReadonlyMap<string, string>;

const MAX_INDENT = 40;

export const route: WarrenCommand<{ header?: Headers; partitionKey?: Headers }> = {
  usage: 'route <exchange> <key>',
  summary: 'show the queues that a message reaches, and why, offline',
  options: [
    new Option('--header <name=value>', 'a message header; can be repeated').argParser(addHeader),
    new Option('--partition-key <key>', "the message's partitionKey, to show its partition").argParser(
      parsePartitionKey,
    ),
  ],
  examples: [
    'warren route orders order.eu.created',
    "warren route documents '' --header format=pdf --header region=eu",
  ],

  run(context): ExitCode {
    const { args, options, terminal } = context;
    const plan = context.loadPlan({ offline: true });
    const address = resolveAddress(plan, args[0]!, args[1]!);
    if (address.exchange !== '' && plan.routing.typeOf(address.exchange) === undefined) {
      throw new Error(
        `${context.allFiles.join(' + ')} has no exchange ${quote(address.exchange)}. To send directly to a queue, use the exchange ''.`,
      );
    }
    const headers = new Map([...(options.header ?? []), ...(options.partitionKey ?? [])]);
    const [start] = traceRoute(plan.routing, { ...address, headers });
    const steps = flattenHops(plan.routing, start, headers);
    for (const { depth, kind, name, why, note } of steps) {
      terminal.line(
        '  '.repeat(Math.min(depth, MAX_INDENT)),
        styled(kind === 'queue' ? 'green' : 'cyan', name === '' ? 'the default exchange' : `${kind} ${name}`),
        styled('dim', `  ${why}`),
        styled('yellow', note ? `; ${note}` : ''),
      );
    }
    const reached = steps.filter(({ kind, deadLettered }) => kind === 'queue' && !deadLettered);
    if (reached.length === 0)
      terminal.line(styled('red', 'No queue receives it, so publishing would fail as UNROUTABLE.'));
    terminal.json({ queues: [...new Set(reached.map(({ name }) => name))], steps });
    return reached.length > 0 ? ExitCode.ok : ExitCode.finding;
  },
};

function parsePartitionKey(key: string): Headers {
  try {
    return new Map(Object.entries(partitionHeaders(key)));
  } catch {
    throw new InvalidArgumentError('Expected 1 to 255 bytes.');
  }
}

function addHeader(text: string, others: Headers | undefined): Headers {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Expected name=value.');
  return new Map(others).set(name, value);
}
