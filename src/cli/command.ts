import type { Option } from 'commander';
import type { CommandContext } from './command-context.js';

export const ExitCode = { ok: 0, finding: 1, failure: 2 } as const;
export type ExitCode = (typeof ExitCode)[keyof typeof ExitCode];

/** One command. `Options` are its own: it also gets `--file`, `--url` and `--json`. */
export interface WarrenCommand<Options extends object = object> {
  /** Its name and arguments, such as `route <exchange> <key>`. */
  readonly usage: string;
  readonly summary: string;
  readonly options?: readonly Option[];
  /** Whole command lines, for its help. */
  readonly examples: readonly string[];
  /** Whatever it throws is printed without a stack trace, and is exit code 2. */
  run(invocation: CommandContext<Options>): ExitCode | Promise<ExitCode>;
}

export interface CommandGroup {
  readonly usage: string;
  readonly summary: string;
  readonly commands: readonly WarrenCommand[];
}
