import { existsSync, readFileSync } from 'node:fs';
import { z } from 'zod';
import { readTextFile } from '../config/text-file.js';
import { printable } from '../message/message.js';
import { errorMessage, RabbitError } from '../util/errors.js';

/** The names under which the Nest CLI looks for its configuration, in its order. */
const FILE_NAMES = ['nest-cli.json', '.nest-cli.json'];

const assetSchema = z.union([z.string(), z.looseObject({})]);
const projectSchema = z.object({
  sourceRoot: z.string().optional(),
  compilerOptions: z.object({ assets: z.array(assetSchema).nullish() }).nullish(),
});
const nestCliSchema = projectSchema.extend({
  sourceRoot: z.string().default('src'),
  projects: z.record(z.string(), projectSchema).nullish(),
});

export type Asset = z.infer<typeof assetSchema>;

/** A project's `nest-cli.json`. */
export interface NestCliFile {
  readonly path: string;
  /** The file's exact text, including any byte order mark. */
  readonly text: string;
  readonly settings: z.infer<typeof nestCliSchema>;
}

/** Reads `nest-cli.json` in the working directory. Returns undefined if there is none. Throws `INVALID_CONFIG`. */
export function readNestCliFile(): NestCliFile | undefined {
  const path = FILE_NAMES.find((name) => existsSync(name));
  if (path === undefined) return undefined;
  const invalid = (problem: string): RabbitError => new RabbitError('INVALID_CONFIG', `${path} ${problem}.`);
  const read = readTextFile(path);
  if ('failure' in read) throw invalid(read.failure);
  let json: unknown;
  try {
    json = JSON.parse(read.text);
  } catch (error) {
    throw invalid(
      `is not valid JSON, which allows no comments or trailing commas: ${printable(errorMessage(error))}`,
    );
  }
  const { data: settings, error } = nestCliSchema.safeParse(json);
  if (settings) return { path, text: readFileSync(path, 'utf8'), settings };
  const { path: keys, message } = error.issues[0]!;
  throw invalid(`has an invalid value at ${keys.join('.') || 'its top level'}: ${message}`);
}
