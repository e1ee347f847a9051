// The build replaces this file with a copy of the library (tools/embed-connection-manager.ts). The library takes
// amqplib as a peer, so an installed one connects with the app's amqplib, and a copy in this package with ours.
export { AmqpConnectionManagerClass } from 'amqp-connection-manager';
