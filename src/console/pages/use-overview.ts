import { useEffect, useState } from 'preact/hooks';
import type { Overview } from '../api-types.js';
import { call } from './server.js';

const POLL_INTERVAL = 3000;
const TREND_SAMPLES = 60;

/** Counting a large topology takes longer, and is then done less often. */
const PAUSE_PER_WORK = 5;

export interface LiveOverview {
  readonly overview?: Overview;
  readonly error?: string;
  /** Each queue's recent depths, oldest first, since this page was opened. */
  readonly trends: ReadonlyMap<string, readonly number[]>;
  readonly refresh: () => void;
}

/** Polls the counts while the page is visible. Counting reads no messages. */
export function useOverview(): LiveOverview {
  const [state, setState] = useState<Omit<LiveOverview, 'refresh'>>({ trends: new Map() });
  const [round, setRound] = useState(0);

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    const poll = async (): Promise<void> => {
      if (document.hidden)
        return document.addEventListener('visibilitychange', again, { once: true, signal });
      const startedAt = Date.now();
      try {
        const overview = await call('overview', {}, { signal });
        setState((before) => ({
          overview: keepParkedCounts(before.overview, overview),
          trends: addSamples(before.trends, overview),
        }));
      } catch (error) {
        if (!signal.aborted) setState((before) => ({ ...before, error: (error as Error).message }));
      }
      const pause = Math.min(
        Math.max(POLL_INTERVAL, (Date.now() - startedAt) * PAUSE_PER_WORK),
        5 * POLL_INTERVAL,
      );
      if (!signal.aborted) timer = setTimeout(again, pause);
    };
    const again = (): void => void poll();
    again();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [round]);

  return { ...state, refresh: () => setRound((before) => before + 1) };
}

/** RabbitMQ does not count the messages that a reader holds, so the last full count is shown until the read ends. */
function keepParkedCounts(before: Overview | undefined, now: Overview): Overview {
  if (!before || !now.queues.some(({ isBeingRead }) => isBeingRead)) return now;
  const queues = now.queues.map((queue) =>
    queue.isBeingRead
      ? { ...queue, parked: before.queues.find(({ key }) => key === queue.key)?.parked }
      : queue,
  );
  return { ...now, queues, parked: before.parked };
}

function addSamples(trends: LiveOverview['trends'], { queues }: Overview): LiveOverview['trends'] {
  return new Map(
    queues.map(({ key, ready }) => {
      const samples = trends.get(key) ?? [];
      return [key, ready === undefined ? samples : [...samples, ready].slice(-TREND_SAMPLES)];
    }),
  );
}
