import { isDeepStrictEqual } from 'node:util';
import type { Arguments } from '../../config/settings.js';
import type { MessageHeaders } from '../../message/message.js';
import type { BindingDeclaration, ExchangeDeclaration, Target } from '../../topology/declaration.js';
import { matchesTopic, wordsOf } from '../../topology/topic-pattern.js';
import type { StoredMessage } from './stored-message.js';

/** Simulates an exchange, and holds the bindings that have it as their source. */
export class Exchange {
  private readonly bindings = new Map<string, BindingDeclaration>();

  constructor(readonly declared: ExchangeDeclaration) {}

  bind(binding: BindingDeclaration): void {
    this.bindings.set(idOf(binding), binding);
  }

  /** Removes one binding, or all bindings to a destination. Returns true if that removed the exchange's last binding. */
  unbind(what: BindingDeclaration | Target): boolean {
    if (what.kind === 'binding') return this.bindings.delete(idOf(what)) && this.bindings.size === 0;
    const { kind, name } = what;
    const before = this.bindings.size;
    for (const [id, { destination }] of this.bindings) {
      if (destination.kind === kind && destination.name === name) this.bindings.delete(id);
    }
    return before > 0 && this.bindings.size === 0;
  }

  /** Returns the destinations of the matching bindings, or the alternate exchange if no binding matches. */
  route(message: StoredMessage): Target[] {
    if (this.declared.name === '') return message.routingKeys.map((name) => ({ kind: 'queue', name }));
    const matching = [...this.bindings.values()].filter((binding) => this.matches(binding, message));
    const alternate = this.declared.arguments['alternate-exchange'];
    if (matching.length === 0 && typeof alternate === 'string')
      return [{ kind: 'exchange', name: alternate }];
    return matching.map(({ destination }) => destination);
  }

  private matches(binding: BindingDeclaration, { routingKeys, properties }: StoredMessage): boolean {
    switch (this.declared.type) {
      case 'direct':
        return routingKeys.includes(binding.routingKey);
      case 'topic':
        return routingKeys.some((key) => matchesTopic(wordsOf(binding.routingKey), wordsOf(key)));
      case 'headers':
        return matchesHeaders(binding.arguments, properties.headers);
      default:
        return true;
    }
  }
}

function idOf({ destination, routingKey, arguments: args }: BindingDeclaration): string {
  return JSON.stringify([destination.kind, destination.name, routingKey, args]);
}

function matchesHeaders({ 'x-match': stated, ...wanted }: Arguments, headers: MessageHeaders): boolean {
  const mode = typeof stated === 'string' ? stated : 'all';
  const counted = Object.entries(wanted).filter(
    ([name]) => mode.endsWith('-with-x') || !name.startsWith('x-'),
  );
  const test = ([name, value]: [string, unknown]): boolean =>
    Object.hasOwn(headers, name) && (value === null || isDeepStrictEqual(headers[name], value));
  return mode.startsWith('any') ? counted.some(test) : counted.every(test);
}
