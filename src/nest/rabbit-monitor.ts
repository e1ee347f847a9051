import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { RabbitEvent, RabbitStatus } from '../runtime/events.js';
import { ConnectionRegistry } from './connection-registry.js';

/** Reports the status and the events of all of the app's connections and consumers. */
@Injectable()
export class RabbitMonitor {
  /** Emits the events that happen after subscribing, and completes when the app has shut down. */
  readonly events$: Observable<RabbitEvent>;
  readonly #connections: ConnectionRegistry;

  /** @internal */
  constructor(@Inject(ConnectionRegistry) connections: ConnectionRegistry) {
    this.#connections = connections;
    this.events$ = connections.events.asObservable();
  }

  /** Returns the current status from memory, without contacting the broker. */
  status(): RabbitStatus {
    const { runtimes } = this.#connections;
    const all = runtimes.map((runtime) => runtime.status());
    const delays = all.flatMap((status) => status.delays ?? []);
    const core: RabbitStatus = {
      connections: all.flatMap(({ connections }) => connections),
      consumers: all.flatMap(({ consumers }) => consumers),
      publishBuffers: all.flatMap(({ publishBuffers = [] }) => publishBuffers),
      ...(delays.length > 0 && { delays }),
    };
    const features = runtimes.flatMap((runtime) => runtime.features);
    return features.reduce((status, feature) => ({ ...status, ...feature.status?.() }), core);
  }
}
