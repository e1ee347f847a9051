import { InvalidArgumentError, Option } from 'commander';
import { quote } from '../../message/message.js';
import { resolveAddress } from '../../topology/plan.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { type Hop, traceRoute } from '../../topology/trace-route.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { describeBindingCondition, describeDeadLetterCauses } from '../format.js';
import { styled } from '../terminal.js';

type Headers = ReadonlyMap<string, string>;

/** One printed line of a message's route. The tree is flattened, so that a deep route cannot overflow the stack. */
interface Step extends Pick<Hop, 'kind' | 'name' | 'routingKey'> {
  readonly depth: number;
  readonly why: string;
  /** Whether the message only reaches this exchange or queue after it has been dead-lettered. */
  readonly deadLettered: boolean;
  readonly note?: string;
}

const MAX_INDENT = 40;

export const route: WarrenCommand<{ header?: Headers }> = {
  usage: 'route <exchange> <key>',
  summary: 'show the queues that a message reaches, and why, offline',
  options: [new Option('--header <name=value>', 'a message header; can be repeated').argParser(addHeader)],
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
    const [start] = traceRoute(plan.routing, { ...address, headers: options.header ?? new Map() });
    const steps = flattenHops(plan.routing, start);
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

function flattenHops(routing: RoutingGraph, start: Hop): Step[] {
  const steps: Step[] = [];
  const pending: { hop: Hop; from?: Step }[] = [{ hop: start }];
  for (let entry = pending.pop(); entry; entry = pending.pop()) {
    const { hop, from } = entry;
    const step: Step = {
      depth: from ? from.depth + 1 : 0,
      kind: hop.kind,
      name: hop.name,
      routingKey: hop.routingKey,
      why: describeHop(routing, hop, from),
      deadLettered: hop.cause.by === 'dead-letter' || (from?.deadLettered ?? false),
      note: noteForHop(routing, hop),
    };
    steps.push(step);
    for (const next of hop.next.toReversed()) pending.push({ hop: next, from: step });
  }
  return steps;
}

function describeHop(routing: RoutingGraph, { cause, routingKey }: Hop, from: Step | undefined): string {
  switch (cause.by) {
    case 'publish':
      return `published with key ${quote(routingKey)}`;
    case 'name':
      return 'by its name';
    case 'alternate':
      return 'the alternate exchange, as no binding matches';
    case 'dead-letter':
      return `dead-lettered ${describeDeadLetterCauses(routing.queues.get(from!.name)!)}, with key ${quote(routingKey)}`;
    case 'binding': {
      const condition = describeBindingCondition(cause.binding);
      const bound = condition ? `bound with ${quote(condition)}` : 'bound';
      return cause.certain ? bound : `${bound}, if this exchange type routes it`;
    }
  }
}

function noteForHop(routing: RoutingGraph, { kind, name, repeated, next }: Hop): string | undefined {
  if (repeated) return 'reached already';
  if (kind === 'exchange') return next.length === 0 ? 'nothing matches' : undefined;
  const queue = routing.queues.get(name);
  return queue?.messageTtl !== undefined && next.length === 0
    ? `dropped ${describeDeadLetterCauses(queue)}`
    : undefined;
}

function addHeader(text: string, others: Headers | undefined): Headers {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Expected name=value.');
  return new Map(others).set(name, value);
}
