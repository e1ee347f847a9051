export type { RabbitClientProxyOptions, RabbitServerOptions } from './options.js';
export { RabbitClientProxy } from './rabbit-client-proxy.js';
export { RabbitServer } from './rabbit-server.js';
