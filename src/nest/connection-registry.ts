import { Inject, Injectable } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Subject } from 'rxjs';
import { quote } from '../message/message.js';
import type { RabbitEvent } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { checkRootOptions, invalidConfig } from './check-options.js';
import { createRuntime } from './create-runtime.js';
import { providedValues } from './internals/container.js';
import { providedTransportFor, providedTransports } from './provided-transport.js';
import {
  DEFAULT_CONNECTION,
  type EnhancerKind,
  type RabbitFeatureOptions,
  type RabbitModuleOptions,
} from './rabbit-module-options.js';

export const FEATURE_OPTIONS = 'nestjs-warren:feature-options';

export interface RegisteredConnection {
  readonly runtime: Runtime;
  readonly globalEnhancers: readonly EnhancerKind[];
}

/** Holds the app's connections by name. Each `RabbitModule.forRoot` adds one. */
@Injectable()
export class ConnectionRegistry {
  readonly events = new Subject<RabbitEvent>();
  private readonly byName = new Map<string, RegisteredConnection>();

  constructor(@Inject(ModulesContainer) private readonly modules: ModulesContainer) {}

  get runtimes(): Runtime[] {
    return Array.from(this.byName.values(), ({ runtime }) => runtime);
  }

  add(name: string, options: RabbitModuleOptions): Runtime {
    checkRootOptions(options);
    const { globalEnhancers = ['pipes'] } = options;
    if (this.byName.has(name))
      throw invalidConfig(
        `RabbitModule.forRoot is imported twice for the connection ${quote(name)}. Give one of them a different name.`,
      );
    if (((options as { name?: string }).name ?? name) !== name)
      throw invalidConfig('RabbitModule.forRootAsync needs name next to useFactory, not in its result.');
    const isOwn = ({ connection = DEFAULT_CONNECTION }: RabbitFeatureOptions): boolean => connection === name;
    const features = this.featureOptions().filter(isOwn);
    const transport = providedTransportFor(this.modules, name) ?? options.transport;
    const onEvent = (event: RabbitEvent): void => this.events.next(event);
    const runtime = createRuntime({ ...options, transport }, { name, features, onEvent });
    this.byName.set(name, { runtime, globalEnhancers });
    return runtime;
  }

  /** Throws `INVALID_CONFIG` for an unknown connection name. `caller` names who asked, for that error message. */
  get(name: string | undefined, caller: string): RegisteredConnection {
    const connection = this.byName.get(name ?? DEFAULT_CONNECTION);
    if (connection) return connection;
    const known = [...this.byName.keys()].map(quote).join(', ');
    throw invalidConfig(
      `${caller} uses the connection ${quote(name ?? DEFAULT_CONNECTION)}, but RabbitModule.forRoot has registered only ${known}. Set its connection option.`,
    );
  }

  checkConnectionNames(): void {
    for (const { connection } of this.featureOptions()) this.get(connection, 'forFeature');
    for (const { connection } of providedTransports(this.modules))
      if (connection) this.get(connection, 'asModule');
  }

  async forEachRuntime(step: (runtime: Runtime) => Promise<void>): Promise<void> {
    await Promise.all(this.runtimes.map(step));
  }

  async closeAll(): Promise<void> {
    await this.forEachRuntime((runtime) => runtime.close());
    this.events.complete();
  }

  /** Nest calls no shutdown hook after a failed start-up, and an open socket would keep the process alive. */
  async closeAllOnFailure(start: () => Promise<void>): Promise<void> {
    try {
      await start();
    } catch (error) {
      await this.closeAll();
      throw error;
    }
  }

  private featureOptions(): RabbitFeatureOptions[] {
    return providedValues(this.modules, FEATURE_OPTIONS);
  }
}
