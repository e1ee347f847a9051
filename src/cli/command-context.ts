import { existsSync } from 'node:fs';
import { ManagementApi } from '../admin/management-api.js';
import { Configuration } from '../config/configuration.js';
import { compilePlan, type Plan } from '../topology/plan.js';
import { errorMessage } from '../util/errors.js';
import { DEFAULT_FILE, findDefaultFile } from './config-files.js';
import type { Terminal } from './terminal.js';

/** A placeholder for the id that each running app appends to the names of its `perInstance` queues. */
const INSTANCE_PLACEHOLDER = '<instance>';

export interface SharedOptions {
  readonly file?: readonly string[];
  /** The files of each `forFeature`. */
  readonly feature?: readonly (readonly string[])[];
  readonly url?: string;
  readonly json?: boolean;
  readonly managementUrl?: string;
}

interface PlanOptions {
  /** The command does not connect, so the connection settings and their environment variables may be missing. */
  readonly offline?: boolean;
  /** The command acts on behalf of the apps, so it ignores a top-level `declare: false`. */
  readonly declaring?: boolean;
  /** The command can run with only `--url` if there is no `rabbit.yaml` in the working directory. */
  readonly fileOptional?: boolean;
}

/** The arguments, options and terminal of one run of a command. */
export class CommandContext<Options extends object = object> {
  constructor(
    readonly args: readonly string[],
    readonly options: Options & SharedOptions,
    readonly terminal: Terminal,
  ) {}

  /** The files of `forRoot`, in the order in which they are merged. */
  get rootFiles(): readonly string[] {
    return this.options.file ?? [findDefaultFile()];
  }

  /** The files of `forRoot`, and then those of each `forFeature`. */
  get allFiles(): readonly string[] {
    return [...this.rootFiles, ...(this.options.feature ?? []).flat()];
  }

  /** Returns a client for `--management-url`, or undefined if that option was not passed. */
  managementApi({ settings }: Plan): ManagementApi | undefined {
    const { managementUrl: url } = this.options;
    return url === undefined ? undefined : new ManagementApi(url, settings.connection);
  }

  /** Loads the configuration files and compiles them as `RabbitModule` would. Throws `INVALID_CONFIG`. */
  loadPlan({ offline = false, declaring = false, fileOptional = false }: PlanOptions = {}): Plan {
    const { file, feature, url } = this.options;
    const config = { ...(url !== undefined && { connection: { url } }), ...(declaring && { declare: true }) };
    const options = { features: feature?.map((files) => ({ file: files })), connectionOptional: offline };
    const load = (files?: readonly string[]): Plan =>
      compilePlan(Configuration.load({ file: files, config }, options).settings, INSTANCE_PLACEHOLDER);

    const needsFile = !fileOptional || file || feature || url === undefined || existsSync(DEFAULT_FILE);
    if (needsFile) return load(this.rootFiles);
    // A file in Nest's source root tells the command about parking queues and length limits, but is not required.
    try {
      const found = findDefaultFile();
      if (existsSync(found)) return load([found]);
    } catch (error) {
      for (const line of `Continuing without a file. ${errorMessage(error)}`.split('\n'))
        this.terminal.note(line);
    }
    return load();
  }
}
