import { RabbitError } from '../message/errors.js';
import { isPlainObject } from '../message/header-table.js';
import { quote } from '../message/message.js';
import {
  ENHANCER_KINDS,
  type RabbitFeatureOptions,
  type RabbitModuleOptions,
} from './rabbit-module-options.js';

const ROOT_KEYS = ['file', 'config', 'name', 'codecs', 'middleware', 'globalEnhancers', 'transport'];
const FEATURE_KEYS = ['file', 'config', 'connection'];
const MIDDLEWARE_KEYS = ['publish', 'consume', 'events'];

/** The compiler lets a factory return any further key, and a mistake here would show only at the first message. */
export function checkRootOptions(options: RabbitModuleOptions): void {
  checkKeys('forRoot', options, ROOT_KEYS);
  const { globalEnhancers = [], middleware = {}, codecs = {} } = options;
  if (!isListOf(globalEnhancers, (kind) => ENHANCER_KINDS.some((known) => known === kind)))
    throw misuse(`globalEnhancers must be a list that holds only ${ENHANCER_KINDS.join(', ')}.`);
  const isStage = ([key, list = []]: [string, unknown]): boolean =>
    MIDDLEWARE_KEYS.includes(key) && isListOf(list, isFunction);
  if (!isPlainObject(middleware) || !Object.entries(middleware).every(isStage))
    throw misuse(`middleware must be { ${MIDDLEWARE_KEYS.join(', ')} }, each a list of functions.`);
  const isCodec = (codec: { encode?: unknown; decode?: unknown } | undefined): boolean =>
    isFunction(codec?.encode) && isFunction(codec?.decode);
  if (!isPlainObject(codecs) || !Object.values(codecs).every(isCodec))
    throw misuse('codecs must map each content type to an object with encode and decode.');
}

export function checkFeatureOptions(options: RabbitFeatureOptions): void {
  checkKeys('forFeature', options, FEATURE_KEYS);
}

export function misuse(message: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `RabbitModule: ${message}`);
}

function checkKeys(method: string, options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null)
    throw misuse(`${method}'s options must be an object, such as { file: 'rabbit.yaml' }.`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  throw misuse(
    `${method} has no option ${quote(unknown)}. It takes ${known.join(', ')}; the keys of the YAML go under config.`,
  );
}

function isListOf(list: unknown, fits: (item: unknown) => boolean): boolean {
  return Array.isArray(list) && list.every(fits);
}

function isFunction(value: unknown): boolean {
  return typeof value === 'function';
}
