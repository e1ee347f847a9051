import { isPlainObject } from '../message/header-table.js';
import { quote } from '../message/message.js';
import { RabbitError } from '../util/errors.js';
import {
  ENHANCER_KINDS,
  type RabbitFeatureOptions,
  type RabbitModuleOptions,
  type RabbitOptions,
} from './rabbit-module-options.js';

const COMMON_KEYS = ['file', 'config', 'codecs', 'middleware', 'transport'];
const FEATURE_KEYS = ['file', 'config', 'connection'];
const MIDDLEWARE_KEYS = ['publish', 'consume', 'events'];

/**
 * Checks the options at start-up, because TypeScript does not catch unknown keys from a factory or `ClientsModule`.
 * `caller` names the API in error messages, and `ownKeys` are the options that only this API takes.
 */
export function checkOptions(caller: string, options: RabbitOptions, ownKeys: readonly string[]): void {
  checkKeys(caller, options, [...COMMON_KEYS, ...ownKeys]);
  const { middleware = {}, codecs = {} } = options;
  const isMiddlewareList = ([key, list = []]: [string, unknown]): boolean =>
    MIDDLEWARE_KEYS.includes(key) && isListOf(list, isFunction);
  if (!isPlainObject(middleware) || !Object.entries(middleware).every(isMiddlewareList))
    throw invalidConfig(
      `${caller}'s middleware must be { ${MIDDLEWARE_KEYS.join(', ')} }, each a list of functions.`,
    );
  const isCodec = (codec: { encode?: unknown; decode?: unknown } | undefined): boolean =>
    isFunction(codec?.encode) && isFunction(codec?.decode);
  if (!isPlainObject(codecs) || !Object.values(codecs).every(isCodec))
    throw invalidConfig(`${caller}'s codecs must map each content type to an object with encode and decode.`);
}

export function checkRootOptions(options: RabbitModuleOptions): void {
  checkOptions('RabbitModule.forRoot', options, ['name', 'globalEnhancers']);
  const { globalEnhancers = [] } = options;
  if (!isListOf(globalEnhancers, (kind) => ENHANCER_KINDS.some((known) => known === kind)))
    throw invalidConfig(
      `RabbitModule's globalEnhancers must be a list that holds only ${ENHANCER_KINDS.join(', ')}.`,
    );
}

export function checkFeatureOptions(options: RabbitFeatureOptions): void {
  checkKeys('RabbitModule.forFeature', options, FEATURE_KEYS);
}

export function invalidConfig(message: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', message);
}

function checkKeys(caller: string, options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null)
    throw invalidConfig(`${caller}'s options must be an object, such as { file: 'rabbit.yaml' }.`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  throw invalidConfig(
    `${caller} has no option ${quote(unknown)}. It takes ${known.join(', ')}; the keys of the YAML go under config.`,
  );
}

function isListOf(list: unknown, isValid: (item: unknown) => boolean): boolean {
  return Array.isArray(list) && list.every(isValid);
}

function isFunction(value: unknown): boolean {
  return typeof value === 'function';
}
