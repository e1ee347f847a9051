import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import { z } from 'zod';
import { invalidConfig } from '../nest/check-options.js';

export interface RabbitConsoleOptions {
  /** Where the console is served, below the app's global prefix. Default: `rabbit`. */
  readonly path?: string;
  /** Nest guards that run before every request, after the global ones. At least one is required. */
  readonly guards: readonly (Type<CanActivate> | CanActivate)[];
  /** The modules that export what the guards inject, unless those are global. */
  readonly imports?: ModuleMetadata['imports'];
  /** Set it to false to allow replaying, editing, discarding, pausing and changing schedules. Default: true. */
  readonly readOnly?: boolean;
  /**
   * Returns what may be shown of a decoded payload or a saga's state. It gets a copy, which it may change. A body that
   * cannot be decoded, or for which this throws, is hidden. A handler's errors are shown as they are.
   */
  redact?(this: void, payload: unknown): unknown;
  /** Returns what may be shown and searched of a parked message's headers. It gets a copy. If it throws, none are. */
  redactHeaders?(this: void, headers: Record<string, unknown>): Record<string, unknown>;
  /** Names who sent a request, for the log. Default: the email, username, name, id or sub of `request.user`. */
  actor?(this: void, request: unknown): string | undefined;
  /** The `name` of the `RabbitModule` connection to show. Default: the unnamed connection. */
  readonly connection?: string;
}

const NEEDS_GUARDS = 'must list at least one Nest guard, because the console shows the content of messages';

const isFunction = (value: unknown): boolean => typeof value === 'function';
const isGuard = (value: unknown): boolean =>
  isFunction(value) || isFunction((value as { canActivate?: unknown } | undefined)?.canActivate);
const optionalFunction = z.custom(isFunction, 'must be a function').optional();

const schema = z.strictObject({
  path: z
    .string()
    .regex(/^\/?[\w.~-]+(\/[\w.~-]+)*\/?$/, 'must be a path such as rabbit or admin/rabbit')
    .optional(),
  guards: z
    .array(z.custom(isGuard, 'must be a guard class, or an object with canActivate'), NEEDS_GUARDS)
    .min(1, NEEDS_GUARDS),
  imports: z.array(z.unknown()).optional(),
  readOnly: z.boolean('must be true or false').optional(),
  redact: optionalFunction,
  redactHeaders: optionalFunction,
  actor: optionalFunction,
  connection: z.string().optional(),
});

export function checkConsoleOptions(options: RabbitConsoleOptions | undefined): void {
  const problems = schema
    .safeParse(options ?? {})
    .error?.issues.map(({ path, message }) => `${path.join('.')} ${message}`.trim());
  if (problems) throw invalidConfig(`RabbitConsoleModule.forRoot: ${problems.join('; ')}.`);
}
