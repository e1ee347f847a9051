import {
  RabbitAdmin,
  RabbitClient,
  type RabbitConfig,
  RabbitConsumers,
  RabbitModule,
  RabbitMonitor,
} from 'nestjs-warren';
import { startApp } from './app.js';

export interface Warren {
  readonly rabbit: RabbitClient;
  readonly consumers: RabbitConsumers;
  readonly admin: RabbitAdmin;
  readonly monitor: RabbitMonitor;
}

export async function startWarren(url: string, config: RabbitConfig): Promise<Warren> {
  const app = await startApp(RabbitModule.forRoot({ config: { connection: { url }, ...config } }));
  return {
    rabbit: app.get(RabbitClient),
    consumers: app.get(RabbitConsumers),
    admin: app.get(RabbitAdmin),
    monitor: app.get(RabbitMonitor),
  };
}
