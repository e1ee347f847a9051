import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';

const MAX_NAMED = 5;

/** A whole UUID needs no search for longer ids, which saves a read of the parking queue. */
export function mayBePrefix(id: string): boolean {
  return !/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(id);
}

/** Resolves each `--id` to the same id if a message has it, and otherwise to the id that starts with it. */
export class IdPrefixes {
  private readonly matches: Map<string, Set<string>>;

  constructor(given: readonly string[]) {
    this.matches = new Map(given.map((text) => [text, new Set()]));
  }

  add(id: string): void {
    for (const [text, ids] of this.matches)
      if (id.startsWith(text) && !continuesNumber(text, id)) ids.add(id);
  }

  /** Throws if a prefix starts several ids, unless `allowSeveral` is set. */
  resolve(allowSeveral: boolean): string[] {
    return [...this.matches].flatMap(([text, ids]) => {
      if (ids.size === 0 || ids.has(text)) return text;
      if (ids.size === 1 || allowSeveral) return [...ids];
      const named = [...ids].slice(0, MAX_NAMED).map(quote).join(', ');
      throw new RabbitError(
        'INVALID_CONFIG',
        `${ids.size} ids start with ${quote(text)}, such as ${named}. Give more of the id. Nothing was changed.`,
      );
    });
  }
}

/** `order-1` is not a prefix of `order-12`: a command that is run again must not move on to another message. */
function continuesNumber(text: string, id: string): boolean {
  return /^\d{2,}$/.test(id.slice(text.length - 1));
}
