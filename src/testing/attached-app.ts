import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { OutgoingMessage } from '../message/message.js';
import { ignore } from '../util/async.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Attachment } from '../runtime/stand-in.js';
import type { Transport, TransportOptions } from '../transport/transport.js';
import type { Activity, Crew } from './activity.js';
import type { MemoryLink } from './memory-link.js';
import { MemoryTransport } from './memory-transport.js';
import type { Answer, VirtualHost } from './model/virtual-host.js';
import type { Timekeeper } from './timekeeper.js';

/** What all apps on one broker share. */
export interface Site {
  readonly host: VirtualHost;
  readonly activity: Activity;
  readonly time: Timekeeper;
  readonly reachable: boolean;
  readonly publish: (message: OutgoingMessage, app: Runtime) => Answer;
}

/** One app on a broker: its transport, and the watch over its handlers. */
export class AttachedApp implements Attachment {
  link: MemoryLink | undefined;
  private readonly crews = new Map<string, Crew>();

  constructor(
    private readonly site: Site,
    readonly runtime: () => Runtime,
  ) {}

  readonly createTransport = (options: TransportOptions): Transport => {
    const { host, activity, time, reachable } = this.site;
    let letProcessEnd: () => void = ignore;
    const transport = new MemoryTransport(options, {
      host,
      activity,
      reachable,
      clock: time.clock,
      publish: (message: OutgoingMessage) => this.site.publish(message, this.runtime()),
      onOpen: (): void => void (letProcessEnd = time.keepProcessAlive()),
      onClose: (): void => {
        letProcessEnd();
        // Handlers that shutdown gave up on are no longer anyone's concern.
        for (const crew of this.crews.values()) activity.crews.delete(crew);
        activity.changed();
      },
    });
    this.link = transport.link;
    return transport;
  };

  readonly watch: ConsumeMiddleware = (ctx, next) => this.site.activity.watch(this.crewOf(ctx.queue), next);

  private crewOf(name: string): Crew {
    const known = this.crews.get(name);
    if (known) return known;
    const { plan, consumers } = this.runtime();
    const queue = [...plan.queues.values()].find((each) => each.name === name)?.key ?? name;
    // A handler that was unsubscribed has no status, and may still be running.
    const calls = (): number => consumers.status().find((each) => each.queue === queue)?.running ?? Infinity;
    const crew: Crew = { queue, calls, runs: new Set() };
    this.crews.set(name, crew);
    this.site.activity.crews.add(crew);
    return crew;
  }
}
