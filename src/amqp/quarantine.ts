import type { ConnectionSettings } from '../config/settings.js';
import { systemClock } from '../message/clock.js';
import { printable } from '../message/message.js';
import { ignore } from '../message/waiting.js';
import type { ConsumeRequest, Subscription } from '../transport/transport.js';
import { Link } from './link.js';
import { failedConsume, type Refusal } from './refusals.js';
import { subscribe } from './subscription.js';

/**
 * Asked for a consumer of a quorum queue that has no leader, the broker closes the whole connection. So the next
 * try is made on a connection of its own, and the other queues are disturbed only once.
 */
export class Quarantine {
  private readonly suspects = new Set<string>();
  private readonly links = new Set<Link>();

  constructor(
    private readonly shared: Link,
    private readonly settings: ConnectionSettings,
  ) {}

  async subscribe(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    if (!this.suspects.delete(request.queue)) return this.subscribeOn(this.shared, request, signal);
    const link = this.openLink();
    const closeLink = (): Promise<void> =>
      link.close(new AbortController().signal).finally(() => this.links.delete(link));
    try {
      const subscription = await this.subscribeOn(link, request, signal);
      return { ...subscription, close: (): Promise<void> => subscription.close().then(closeLink) };
    } catch (error) {
      await closeLink();
      throw error;
    }
  }

  async close(deadline: AbortSignal): Promise<void> {
    await Promise.all([...this.links].map((link) => link.close(deadline)));
  }

  private async subscribeOn(link: Link, request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    const { queue } = request;
    const result = await link.run(
      (session) =>
        subscribe(session, request, systemClock).catch((error: unknown) => {
          const { crash } = session;
          if (!crash || !mayBeAbout(crash, queue)) throw error;
          this.suspects.add(queue);
          return failedConsume(queue, crash);
        }),
      signal,
    );
    if (result instanceof Error) throw result;
    return result;
  }

  /** What it goes through shows as the state of its one consumer. */
  private openLink(): Link {
    const link = new Link('consumer', this.settings, {
      prepare: (): Promise<void> => Promise.resolve(),
      refused: ignore,
      report: ignore,
    });
    this.links.add(link);
    link.connect();
    return link;
  }
}

/** An older broker names no queue, and a newer one may cut a long name short. */
function mayBeAbout({ text }: Refusal, queue: string): boolean {
  const [, named = ''] = /quorum queue '(.*?)(?:' in vhost|\.{3}$)/s.exec(text) ?? [];
  return printable(queue).startsWith(named);
}
