/** The exchange keys of the configuration. It is empty until the file that `warren types` writes adds to it. */
export interface RabbitExchanges {}

/** The queue keys of the configuration. It is empty until the file that `warren types` writes adds to it. */
export interface RabbitQueues {}

type KeyOf<Known> = [keyof Known] extends [never] ? string : keyof Known & string;

/** Any string, or with the file from `warren types`, a key of `exchanges`. `''` addresses a queue. */
export type ExchangeKey = KeyOf<RabbitExchanges> | ''; // oxlint-disable-line typescript/no-redundant-type-constituents

/** Any string, or with the file from `warren types`, a key of `queues`. */
export type QueueKey = KeyOf<RabbitQueues>;
