import { existsSync } from 'node:fs';
import { Configuration } from '../config/configuration.js';
import { compilePlan, type Plan } from '../topology/plan.js';
import type { Terminal } from './terminal.js';

const DEFAULT_FILE = 'rabbit.yaml';

/** Stands for the id that each running app adds to the names of its `perInstance` queues. */
const INSTANCE_PLACEHOLDER = '<instance>';

export interface SharedOptions {
  readonly file?: string;
  readonly url?: string;
  readonly json?: boolean;
}

interface PlanOptions {
  /** Nothing will dial, so the connection and its variables may be missing. */
  readonly offline?: boolean;
  /** The command stands in for the apps, so the top-level `declare: false` does not hold for it. */
  readonly declaring?: boolean;
  /** `--url` is enough where there is no `rabbit.yaml`. */
  readonly fileOptional?: boolean;
}

/** One run of a command: what was typed, and where to answer. */
export class CommandContext<Options extends object = object> {
  constructor(
    readonly args: readonly string[],
    readonly options: Options & SharedOptions,
    readonly terminal: Terminal,
  ) {}

  get file(): string {
    return this.options.file ?? DEFAULT_FILE;
  }

  /** The plan that the module would compile from the same file. Throws `INVALID_CONFIG`. */
  loadPlan({ offline = false, declaring = false, fileOptional = false }: PlanOptions = {}): Plan {
    const { file, url } = this.options;
    const withoutFile = fileOptional && file === undefined && url !== undefined && !existsSync(DEFAULT_FILE);
    const { settings } = Configuration.load(
      {
        file: withoutFile ? undefined : this.file,
        config: { ...(url !== undefined && { connection: { url } }), ...(declaring && { declare: true }) },
      },
      { connectionOptional: offline },
    );
    return compilePlan(settings, INSTANCE_PLACEHOLDER);
  }
}
