// The build replaces this file with a bundled copy of amqp-connection-manager (tools/embed-connection-manager.ts).
// amqplib is its peer dependency, so an installed copy would use the app's amqplib instead of our pinned version.
export { AmqpConnectionManagerClass } from 'amqp-connection-manager';
