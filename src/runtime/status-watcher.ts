import type { RabbitStatus } from './events.js';
import type { Listener } from './middleware.js';

/**
 * An event listener that also reads its connection's status, as gauges do. The extra method is a property of the
 * function, so that it survives when an app copies the listener into its own `middleware.events`.
 */
export interface StatusWatcher extends Listener {
  /** Called when the connection starts to open. The returned function is called once it has closed. */
  watchStatus(read: () => RabbitStatus): () => void;
}

export function isStatusWatcher(listener: Listener): listener is StatusWatcher {
  return 'watchStatus' in listener;
}
