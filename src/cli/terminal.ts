import type { ProgressCallback } from '../admin/admin-client.js';

import { createInterface } from 'node:readline/promises';
import { styleText } from 'node:util';
import { SingleBar } from 'cli-progress';

const MAX_JSON_DEPTH = 200;

type Style = 'bold' | 'dim' | 'red' | 'green' | 'yellow' | 'cyan';

/** Part of an output line. Styles are separate from the text, so names and messages cannot inject escape codes. */
export type Text = string | { readonly style: Style; readonly text: string };

export function styled(style: Style, text: string): Text {
  return { style, text };
}

/** Writes results to stdout and everything else to stderr. Control characters in all output are escaped. */
export class Terminal {
  constructor(private readonly wantsJson: boolean) {}

  /** Prints a line of the human-readable result. Does nothing with `--json`. */
  line(...parts: Text[]): void {
    if (!this.wantsJson) write(process.stdout, parts);
  }

  /** Prints a generated file, such as YAML or a diagram, with one trailing newline. Does nothing with `--json`. */
  document(text: string): void {
    for (const line of text.replace(/\n$/, '').split('\n')) this.line(line);
  }

  /** Prints the result as JSON. Does nothing without `--json`. */
  json(result: unknown): void {
    if (!this.wantsJson) return;
    process.stdout.write(`${toJson(result, 2).split('\n').map(escapeControls).join('\n')}\n`);
  }

  /** Streams a JSON array that may be too large for memory. `fill` adds the items one by one. */
  async jsonArray<T>(fill: (add: (item: () => unknown) => void) => Promise<T>): Promise<T> {
    if (!this.wantsJson) return fill(() => {});
    let isEmpty = true;
    const result = await fill((item) => {
      process.stdout.write(`${isEmpty ? '[' : ','}\n  ${escapeControls(toJson(item()))}`);
      isEmpty = false;
    });
    process.stdout.write(isEmpty ? '[]\n' : '\n]\n');
    return result;
  }

  /** Prints a line that is not part of the result, such as a warning, to stderr. */
  note(...parts: Text[]): void {
    write(process.stderr, parts);
  }

  failure(code: string, message: string): void {
    const [first = '', ...rest] = message.split('\n');
    this.note(styled('red', 'error: '), first);
    for (const line of rest) this.note(line);
    this.json({ error: { code, message } });
  }

  /** Asks a yes/no question. Throws `cancelled` unless the answer is yes, and also if stdin is not a terminal. */
  async confirm(question: string, cancelled: string): Promise<void> {
    if (!process.stdin.isTTY) throw new Error('Cannot ask for confirmation without a terminal. Pass --yes.');
    const prompt = createInterface({ input: process.stdin, output: process.stderr });
    const left = new Promise<string>((resolve) => prompt.once('close', () => resolve('')));
    const answer = await Promise.race([
      prompt.question(`${escapeControls(question)} [y/N] `).catch(() => ''),
      left,
    ]);
    prompt.close();
    if (!/^y(es)?$/i.test(answer.trim())) throw new Error(cancelled);
  }

  /** Runs `work` with a progress bar, which appears at the first update and only if stderr is a terminal. */
  async withProgress<T>(label: string, work: (update: ProgressCallback) => Promise<T>): Promise<T> {
    const format = `${label} {bar} {percentage}% of {total}`;
    const bar = new SingleBar({ format, stream: process.stderr, clearOnComplete: true, linewrap: true });
    let isStarted = false;
    try {
      return await work((done, total) => {
        if (!isStarted) bar.start(total, done);
        isStarted = true;
        bar.setTotal(total);
        bar.update(done);
      });
    } finally {
      bar.stop();
    }
  }
}

/** A message's headers can hold a bigint, or be nested deeper than the call stack. `JSON.stringify` throws for both. */
function toJson(result: unknown, indent?: number): string {
  const depths = new WeakMap<object, number>();
  function replace(this: object, _: string, value: unknown): unknown {
    if (typeof value === 'bigint') return String(value);
    if (typeof value !== 'object' || value === null) return value;
    const depth = (depths.get(this) ?? 0) + 1;
    depths.set(value, depth);
    return depth > MAX_JSON_DEPTH ? '(nested too deeply)' : value;
  }
  return JSON.stringify(result, replace, indent);
}

function write(stream: NodeJS.WriteStream, parts: readonly Text[]): void {
  const hasColour = stream.isTTY && stream.hasColors();
  const render = (part: Text): string => {
    if (typeof part === 'string') return escapeControls(part);
    const text = escapeControls(part.text);
    return hasColour ? styleText(part.style, text, { validateStream: false }) : text;
  };
  stream.write(`${parts.map(render).join('')}\n`);
}

/** Escapes characters that a terminal would act on: control characters, line breaks and text direction marks. */
function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
