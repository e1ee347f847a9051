/** The exchange keys of the configuration. Empty unless the file that `warren types` generates extends it. */
export interface RabbitExchanges {}

/** The queue keys of the configuration. Empty unless the file that `warren types` generates extends it. */
export interface RabbitQueues {}

type KeyOf<Known> = [keyof Known] extends [never] ? string : keyof Known & string;

/** A key of `exchanges` in the configuration (any string without `warren types`). `''` sends directly to a queue. */
export type ExchangeKey = KeyOf<RabbitExchanges> | ''; // oxlint-disable-line typescript/no-redundant-type-constituents

/** A key of `queues` in the configuration (any string without `warren types`). */
export type QueueKey = KeyOf<RabbitQueues>;
