import { Inject, type InjectionToken } from '@nestjs/common';
import { RabbitAdmin } from './rabbit-admin.js';
import { RabbitClient } from './rabbit-client.js';
import { RabbitConsumers } from './rabbit-consumers.js';
import { DEFAULT_CONNECTION } from './rabbit-module-options.js';

/** The services that are provided once per connection. `RabbitMonitor` and the health indicator are app-wide. */
export const CONNECTION_SERVICES = [RabbitClient, RabbitConsumers, RabbitAdmin] as const;

type ConnectionService = (typeof CONNECTION_SERVICES)[number];

/** Returns the injection token of a named connection's service, for `inject` lists and `app.get()`. */
export function getRabbitToken(
  name: string = DEFAULT_CONNECTION,
  service: ConnectionService = RabbitClient,
): InjectionToken {
  return name === DEFAULT_CONNECTION ? service : `nestjs-warren:${service.name}:${name}`;
}

/** Injects a named connection's `RabbitClient`, `RabbitConsumers` or `RabbitAdmin`, chosen by the declared type. */
export function InjectRabbit(name?: string): PropertyDecorator & ParameterDecorator {
  return (target: object, key: string | symbol | undefined, index?: number): void => {
    const type: unknown =
      index === undefined
        ? Reflect.getMetadata('design:type', target, key!)
        : (Reflect.getMetadata('design:paramtypes', target) as unknown[] | undefined)?.[index];
    const service = CONNECTION_SERVICES.find((candidate) => candidate === type);
    Inject(getRabbitToken(name, service))(target, key, index!);
  };
}
