import { CONTROL_MESSAGE_TYPE } from '../control/protocol.js';
import type { OutgoingMessage } from '../message/message.js';
import type { Runtime } from '../runtime/runtime.js';
import {
  isFromUser,
  matchesFilter,
  type PublishedFilter,
  type PublishedMessage,
  toPublishedMessage,
} from './memory-message.js';
import { cloneMessage } from './model/stored-message.js';
import type { PublishResponse, VirtualHost } from './model/virtual-host.js';

/** Records the apps' publishes for `MemoryBroker.published()`, and nacks those that match a `refuseNext()` filter. */
export class PublishRecorder {
  private readonly entries: { message: OutgoingMessage; app: Runtime }[] = [];
  private readonly refusals: PublishedFilter[] = [];

  constructor(private readonly host: VirtualHost) {}

  readonly publish = (message: OutgoingMessage, app: Runtime): PublishResponse => {
    if (message.properties.type === CONTROL_MESSAGE_TYPE || !isFromUser(message))
      return this.host.publish(message);
    const refusal = this.refusals.findIndex((filter) =>
      matchesFilter(toPublishedMessage(message, app), filter, app.plan),
    );
    if (refusal >= 0) {
      this.refusals.splice(refusal, 1);
      return 'nacked';
    }
    const answer = this.host.publish(message);
    if (answer === 'confirmed') this.entries.push({ message: { ...message, ...cloneMessage(message) }, app });
    return answer;
  };

  refuseNext(filter: PublishedFilter): void {
    this.refusals.push(filter);
  }

  read(filter: PublishedFilter): PublishedMessage[] {
    return this.entries.flatMap(({ message, app }) => {
      const view = toPublishedMessage(message, app);
      return matchesFilter(view, filter, app.plan) ? [view] : [];
    });
  }
}
