export type { MemoryMessage, PublishedFilter, PublishedMessage } from './memory-message.js';
export { MemoryBroker, type MemoryBrokerOptions } from './memory-broker.js';
