import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';

const MAX_NAMED = 5;
const START_OF_HASH = /^(?!\d+$)[\da-f]{6,}$/i;

/** A whole UUID needs no search for longer ids, which saves a read of the parking queue. */
export function mayBePrefix(id: string): boolean {
  return !/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(id);
}

/** Resolves each `--id` to the same id if a message has it, and otherwise to the id that starts with it. */
export class IdPrefixes {
  private readonly matches: Map<string, Set<string>>;

  /** `isUnattended` is for a deletion that nobody confirms. It takes no text as a prefix that may be a whole id. */
  constructor(
    given: readonly string[],
    private readonly isUnattended: boolean = false,
  ) {
    this.matches = new Map(given.map((text) => [text, new Set()]));
  }

  add(id: string): void {
    for (const [text, ids] of this.matches)
      if (id.startsWith(text) && !this.namesAnotherMessage(text, id)) ids.add(id);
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

  /** A command that is run again, after its message has gone, must not move on to another one. */
  private namesAnotherMessage(text: string, id: string): boolean {
    if (text === id || !mayBePrefix(id)) return false;
    const rest = id.slice(text.length);
    if (continuesNumber(text, id) || rest.startsWith('.edit-')) return true;
    return this.isUnattended && /^[^\p{L}\p{N}]/u.test(rest) && !START_OF_HASH.test(text);
  }
}

/** `order-1` is not a prefix of `order-12`, or of `order-12-paid`. */
function continuesNumber(text: string, id: string): boolean {
  return /^\d{2,}(?![\da-z])/i.test(id.slice(text.length - 1));
}
