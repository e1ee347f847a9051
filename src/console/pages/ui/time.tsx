import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { exactTime, relativeTime } from '../format.js';

/** A relative time. Hovering shows the exact one, and so does a click, a tap or Enter. */
export function Time({ at }: { at: number | undefined }): VNode {
  const [isExact, setExact] = useState(false);
  const [, setNow] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 5000);
    return () => clearInterval(timer);
  }, []);
  if (at === undefined) return <span class="muted">unknown</span>;
  return (
    <button class="time" type="button" title={exactTime(at)} onClick={() => setExact(!isExact)}>
      <time dateTime={new Date(at).toISOString()}>{isExact ? exactTime(at) : relativeTime(at)}</time>
    </button>
  );
}
