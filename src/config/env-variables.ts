import { MAX_EXPANDED_TEXT } from './text-file.js';
import { type ConfigNode, invalidNode, mapScalars, MAX_DEPTH, type Scalar, scalar } from './config-node.js';

export type Environment = Readonly<Record<string, string | undefined>>;

const MAX_REPLACEMENTS = 100_000;
const ESCAPE_HINT = 'or $${ for a literal ${';

/** Thrown when a value's variables cannot be expanded. It is caught, and marks that value as invalid. */
class SubstitutionError extends Error {}

/** Expands `${NAME}` variables in the values of one file. A value that cannot be expanded is marked invalid. */
export class VariableExpander {
  private characters = 0;
  private replacements = 0;

  /** Passing `property` enables Spring's syntax: `${VAR:default}`, and references to other properties. */
  constructor(
    private readonly env: Environment,
    private readonly property?: (name: string) => string | undefined,
  ) {}

  replaceIn(tree: ConfigNode): ConfigNode {
    return mapScalars(tree, (value) => this.replaceInScalar(value));
  }

  private replaceInScalar(tree: Scalar): Scalar {
    const { value } = tree;
    if (typeof value !== 'string' || !value.includes('${')) return tree;
    // A `${...}` inside a password or URL may be part of the secret, so errors avoid printing its name.
    const mayBeSecret =
      /pass|url|addresses/i.test(tree.path.slice(-2).join()) && !/^\$\{[^}]*\}$/.test(value);
    try {
      const text = this.replace(value, mayBeSecret, 0);
      if (tree.text === undefined) return scalar(tree, text);
      const isNumberOrBoolean = /^(-?(0|[1-9]\d{0,14})|true|false)$/.test(text);
      return { ...scalar(tree, isNumberOrBoolean ? JSON.parse(text) : text), text };
    } catch (error) {
      if (error instanceof SubstitutionError) return invalidNode(tree, error.message);
      throw error;
    }
  }

  private replace(text: string, mayBeSecret: boolean, depth: number): string {
    this.countCharacters(text);
    if (depth > MAX_DEPTH) throw new SubstitutionError('variables refer to each other in a loop; break it');
    const unset: string[] = [];
    let result = '';
    let from = 0;
    for (let start = text.indexOf('${'); start >= 0; start = text.indexOf('${', from)) {
      if (start > from && text[start - 1] === '$') {
        result += `${text.slice(from, start)}{`;
        from = start + 2;
        continue;
      }
      const end = closingBrace(text, start + 2);
      const body = text.slice(start + 2, end);
      const value = this.evaluate(body, mayBeSecret, depth);
      if (value === undefined) unset.push(body);
      result += text.slice(from, start) + this.countCharacters(value ?? '');
      from = end + 1;
    }
    if (unset.length > 0) throw new SubstitutionError(describeUnset(unset, mayBeSecret));
    return result + text.slice(from);
  }

  private evaluate(body: string, mayBeSecret: boolean, depth: number): string | undefined {
    if (++this.replacements > MAX_REPLACEMENTS) {
      throw new SubstitutionError(`the file uses variables more than ${MAX_REPLACEMENTS} times; use fewer`);
    }
    const form = this.property ? /^([\w.-]{1,255})(?:(:-?)(.*))?$/s : /^(\w{1,255})(?:(:-)(.*))?$/s;
    const [, name, operator, fallback] = form.exec(body) ?? [];
    if (name === undefined) {
      throw new SubstitutionError(`malformed variable; use \${NAME}, \${NAME:-default}, ${ESCAPE_HINT}`);
    }
    const value = this.lookUp(name, mayBeSecret, depth);
    const useFallback =
      fallback !== undefined && (value === undefined || (value === '' && operator === ':-'));
    return useFallback ? this.replace(fallback, mayBeSecret, depth + 1) : value;
  }

  private lookUp(name: string, mayBeSecret: boolean, depth: number): string | undefined {
    const read = (key: string): string | undefined =>
      Object.hasOwn(this.env, key) ? this.env[key] : undefined;
    if (!this.property) return read(name);
    const value = read(name) ?? read(name.replace(/[.-]/g, '_').toUpperCase());
    if (value !== undefined) return value;
    const property = this.property(name);
    return property && this.replace(property, mayBeSecret, depth + 1);
  }

  private countCharacters(text: string): string {
    this.characters += text.length;
    if (this.characters <= MAX_EXPANDED_TEXT) return text;
    throw new SubstitutionError('variables expand to more than 8 MiB of text; use fewer');
  }
}

function closingBrace(text: string, from: number): number {
  let open = 1;
  for (let index = from; index < text.length; index++) {
    if (text[index] === '{') open++;
    else if (text[index] === '}' && --open === 0) return index;
  }
  throw new SubstitutionError(`a "\${" is never closed; add the "}", ${ESCAPE_HINT}`);
}

function describeUnset(unset: readonly string[], mayBeSecret: boolean): string {
  const names = [...new Set(unset)].slice(0, 10);
  if (mayBeSecret && names.some((name) => /[a-z]/.test(name))) {
    return `a variable in this value is not set; set it, or write $\${ for a literal \${`;
  }
  const subject = names.length > 1 ? `variables ${names.join(', ')} are` : `variable ${names[0]} is`;
  return `the ${subject} not set; set it, or give a default as in \${${names[0]}:-default}`;
}
