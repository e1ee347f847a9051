import type { VNode } from 'preact';
import type { Progress } from '../../api-types.js';
import { number } from '../format.js';
import { Notice } from './layout.js';

interface LoadingProps {
  readonly label: string;
  readonly progress?: Progress;
  readonly onStop?: () => void;
}

export function Loading({ label, progress, onStop }: LoadingProps): VNode {
  return (
    <div class="loading">
      <div>
        <span role="status">{label}…</span>{' '}
        <span class="muted">
          {progress &&
            (progress.isWaiting
              ? 'waiting for another read of this queue to end'
              : `${number(progress.done)} of ${number(progress.total)}`)}
        </span>
        {progress && !progress.isWaiting ? (
          <progress key="known" aria-label={label} value={progress.done} max={progress.total || 1} />
        ) : (
          <progress key="unknown" aria-label={label} />
        )}
      </div>
      {onStop && <button onClick={onStop}>Stop</button>}
    </div>
  );
}

interface CallStateProps {
  readonly label: string;
  readonly progress?: Progress;
  readonly of: {
    readonly isLoading: boolean;
    readonly wasStopped?: boolean;
    readonly error?: string;
    readonly reload: () => void;
    readonly stop: () => void;
  };
}

/** Says that a call is running, was stopped or has failed. Shows nothing once it has succeeded. */
export function CallState({ label, progress, of }: CallStateProps): VNode | null {
  const again = <button onClick={of.reload}>Try again</button>;
  if (of.isLoading) return <Loading label={label} progress={progress} onStop={of.stop} />;
  if (of.wasStopped) return <Notice level="info" title={`${label} was stopped`} action={again} />;
  if (of.error === undefined) return null;
  return (
    <Notice level="critical" title={`${label} failed`} action={again}>
      {of.error}
    </Notice>
  );
}
