import { existsSync } from 'node:fs';
import { ManagementApi } from '../admin/management-api.js';
import { Configuration } from '../config/configuration.js';
import { compilePlan, type Plan } from '../topology/plan.js';
import type { Terminal } from './terminal.js';

const DEFAULT_FILE = 'rabbit.yaml';

/** A placeholder for the id that each running app appends to the names of its `perInstance` queues. */
const INSTANCE_PLACEHOLDER = '<instance>';

export interface SharedOptions {
  readonly file?: string;
  readonly url?: string;
  readonly json?: boolean;
  readonly managementUrl?: string;
}

interface PlanOptions {
  /** The command does not connect, so the connection settings and their environment variables may be missing. */
  readonly offline?: boolean;
  /** The command acts on behalf of the apps, so it ignores a top-level `declare: false`. */
  readonly declaring?: boolean;
  /** The command can run with only `--url` if there is no `rabbit.yaml`. */
  readonly fileOptional?: boolean;
}

/** The arguments, options and terminal of one run of a command. */
export class CommandContext<Options extends object = object> {
  constructor(
    readonly args: readonly string[],
    readonly options: Options & SharedOptions,
    readonly terminal: Terminal,
  ) {}

  get file(): string {
    return this.options.file ?? DEFAULT_FILE;
  }

  /** Returns a client for `--management-url`, or undefined if that option was not passed. */
  managementApi({ settings }: Plan): ManagementApi | undefined {
    const { managementUrl: url } = this.options;
    return url === undefined ? undefined : new ManagementApi(url, settings.connection);
  }

  /** Loads the configuration file and compiles it as `RabbitModule` would. Throws `INVALID_CONFIG`. */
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
