import {
  type DynamicModule,
  Inject,
  Logger,
  Module,
  type NestModule,
  type OnModuleDestroy,
  type Type,
} from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { invalidConfig } from '../nest/check-options.js';
import { ConnectionRegistry } from '../nest/connection-registry.js';
import { getRabbitToken } from '../nest/inject-rabbit.decorator.js';
import type { OutboxFeature } from '../outbox/outbox-feature.js';
import type { Runtime } from '../runtime/runtime.js';
import type { SagaFeature } from '../sagas/saga-feature.js';
import type { ConsoleSource } from './api/source.js';
import { addFastifyWildcard, createConsoleController } from './console.controller.js';
import { checkConsoleOptions, type RabbitConsoleOptions } from './console-options.js';
import { ConsoleServer } from './http/console-server.js';
import { WRITE_CONTENT_TYPE } from './protocol.js';

interface FastifyInstance {
  hasContentTypeParser(type: string): boolean;
  addContentTypeParser(type: string, parse: () => Promise<undefined>): void;
}

const CONTROLLER = 'nestjs-warren:console-controller';

@Module({})
class RabbitConsoleHostModule implements NestModule, OnModuleDestroy {
  constructor(
    @Inject(ConsoleServer) private readonly server: ConsoleServer,
    @Inject(CONTROLLER) private readonly controller: Type,
    @Inject(HttpAdapterHost) private readonly host: HttpAdapterHost,
  ) {}

  /** Nest calls this once the HTTP platform is known, and before it registers the routes. */
  configure(): void {
    const { httpAdapter } = this.host;
    if (httpAdapter.getType() !== 'fastify') return;
    addFastifyWildcard(this.controller);
    // Fastify refuses a content type that has no parser. This one leaves the body unread until the guards have run.
    const fastify = httpAdapter.getInstance<FastifyInstance>();
    if (!fastify.hasContentTypeParser(WRITE_CONTENT_TYPE))
      fastify.addContentTypeParser(WRITE_CONTENT_TYPE, () => Promise.resolve(undefined));
  }

  onModuleDestroy(): Promise<void> {
    return this.server.close();
  }
}

@Module({})
export class RabbitConsoleModule {
  /**
   * Serves the console at `path`, on Express or Fastify. Import it once for each connection that needs one.
   *
   * @throws `INVALID_CONFIG` without `guards`, or for an unknown option.
   */
  static forRoot(options: RabbitConsoleOptions): DynamicModule {
    checkConsoleOptions(options);
    // Both tokens are optional so that `createServer` can give a clearer error than Nest when one is missing.
    // `RabbitClient` is injected only to make Nest register its connection first.
    const inject = [ConnectionRegistry, getRabbitToken(options.connection)].map((token) => ({
      token,
      optional: true,
    }));
    const useFactory = (connections?: ConnectionRegistry): ConsoleServer =>
      createServer(options, connections);
    const controller = createConsoleController(options);
    return {
      module: RabbitConsoleHostModule,
      imports: options.imports ?? [],
      controllers: [controller],
      providers: [
        { provide: ConsoleServer, inject, useFactory },
        { provide: CONTROLLER, useValue: controller },
      ],
    };
  }
}

function createServer(
  options: RabbitConsoleOptions,
  connections: ConnectionRegistry | undefined,
): ConsoleServer {
  if (!connections) throw invalidConfig('RabbitConsoleModule needs RabbitModule.forRoot. Import that too.');
  const { runtime } = connections.get(options.connection, 'RabbitConsoleModule');
  const logger = new Logger('RabbitConsole');
  return new ConsoleServer({
    source: () => ({ ...sourceOf(runtime), redact: options.redact, redactHeaders: options.redactHeaders }),
    readOnly: options.readOnly ?? true,
    log: (line) => logger.log(line),
  });
}

/** Features are recognised by their members, because importing their classes would load `pg`, which is optional. */
function sourceOf(runtime: Runtime): ConsoleSource {
  const { transport, admin, control, features } = runtime;
  return {
    plan: () => runtime.plan,
    transport,
    admin,
    control,
    app: runtime,
    database: features.find((feature): feature is OutboxFeature => 'schedules' in feature),
    sagas: features.find((feature): feature is SagaFeature => 'sagas' in feature)?.sagas,
  };
}
