import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { RabbitHealthIndicator } from 'nestjs-warren';
import { expect } from 'vitest';
import { startApp } from './app.js';
import { handlerOf } from './handler-provider.js';

@Controller('health')
class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly rabbit: RabbitHealthIndicator,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.health.check([() => this.rabbit.isHealthy()]);
  }
}

/** Starts an app with a Terminus health endpoint and the queue `orders`. `probe` calls that endpoint. */
export async function startHealthApp({
  imports = [],
  providers,
  config,
}: NonNullable<Parameters<typeof startApp>[0]> = {}) {
  const started = await startApp({
    config: { queues: { orders: {} }, ...config },
    imports: [TerminusModule.forRoot({ logger: false }), ...imports],
    controllers: [HealthController],
    providers: providers ?? [handlerOf('orders', () => {})],
  });
  await started.app.listen(0, '127.0.0.1');
  const url = `${await started.app.getUrl()}/health`;
  async function probe() {
    const response = await fetch(url);
    const { details } = (await response.json()) as any;
    return { code: response.status, ...details.rabbitmq };
  }
  return { ...started, probe };
}

export const down = (message: RegExp) => ({
  code: 503,
  status: 'down',
  message: expect.stringMatching(message),
});
export const up = { code: 200, status: 'up' };
