import type { Option } from 'commander';
import type { CommandContext } from './command-context.js';

export const ExitCode = { ok: 0, finding: 1, failure: 2 } as const;
export type ExitCode = (typeof ExitCode)[keyof typeof ExitCode];

/** A `warren` subcommand. `Options` are its own options; it also gets the shared ones, such as `--json`. */
export interface WarrenCommand<Options extends object = object> {
  /** The command's name and arguments, such as `route <exchange> <key>`. */
  readonly usage: string;
  readonly summary: string;
  readonly options?: readonly Option[];
  /** With `false`, the command has no `--file`, `--feature`, `--env-file` or `--url`. */
  readonly readsConfiguration?: boolean;
  /** Runs when its group is called without a subcommand. */
  readonly isDefault?: boolean;
  /** Complete example command lines, shown by `--help`. */
  readonly examples: readonly string[];
  /** Runs the command. A thrown error is printed without its stack trace, and the process exits with code 2. */
  run(context: CommandContext<Options>): ExitCode | Promise<ExitCode>;
}

export interface CommandGroup {
  readonly usage: string;
  readonly summary: string;
  readonly commands: readonly WarrenCommand[];
}
