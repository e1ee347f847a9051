import { DEFAULT_FILE } from '../config-files.js';

/** A first configuration. Its topology is commented out, so that starting the app declares no example on the broker. */
export function configTemplate(schemaPath: string): string {
  return `# yaml-language-server: $schema=${schemaPath}
# The app declares these exchanges and queues when it starts. Check your changes with "npx warren check".

connection:
  url: \${RABBITMQ_URL} # such as amqp://user:password@127.0.0.1:5672/vhost

# Settings for all queues.
defaults:
  # type: quorum # replicated in a cluster; the default is classic
  # prefetch: 20 # how many messages the app takes at once

# Publish with rabbit.publish('events', 'order.placed', payload).
exchanges:
  # events: { type: topic }

# Handle with @Subscribe('orders').
queues:
  # orders:
  #   bindings: [{ exchange: events, routingKey: order.* }]
  #   retry: { delays: [10s, 1m, 10m] } # then the message is moved to orders.dlq
`;
}

/** The code that imports the module, for a Nest module in the same folder as the configuration. */
export function importTemplate(isEsm: boolean): string {
  return `import { join } from 'node:path';
import { Module } from '@nestjs/common';
import { RabbitModule } from 'nestjs-warren';

@Module({
  imports: [RabbitModule.forRoot({ file: join(${isEsm ? 'import.meta.dirname' : '__dirname'}, '${DEFAULT_FILE}') })],
})
export class AppModule {}
`;
}
