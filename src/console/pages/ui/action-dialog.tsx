import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Progress } from '../../api-types.js';
import { Notice } from './layout.js';
import { Loading } from './loading.js';

export interface Outcome {
  readonly level: 'good' | 'warning' | 'critical';
  readonly title: string;
  readonly detail?: string;
}

export interface RunningAction {
  readonly form: FormData;
  readonly onUpdate: (progress: Progress) => void;
  /** Shows a Stop button that calls `stop`. */
  readonly allowStop: (stop: () => void) => void;
}

export interface Action {
  readonly title: string;
  /** What will happen, and any fields that the action needs. */
  readonly body: ComponentChildren;
  readonly confirm: string;
  readonly isDestructive?: boolean;
  readonly run: (running: RunningAction) => Promise<Outcome>;
  /** Called when the dialog is closed after the action has run. */
  readonly after: (outcome: Outcome) => void;
}

/** Returns the dialog to render, and the function that opens it. Every write goes through it. */
export function useAction(): [VNode | undefined, (action: Action) => void] {
  const [action, setAction] = useState<Action>();
  return [action && <ActionDialog action={action} onClosed={() => setAction(undefined)} />, setAction];
}

/** Asks for confirmation, shows the progress, and ends with what happened. */
function ActionDialog({ action, onClosed }: { action: Action; onClosed: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [running, setRunning] = useState<{ progress?: Progress; stop?: () => void }>();
  const [outcome, setOutcome] = useState<Outcome>();
  useLayoutEffect(() => dialog.current!.showModal(), []);
  useLayoutEffect(
    () => dialog.current!.querySelector<HTMLElement>('input, button')?.focus(),
    [outcome, running?.stop],
  );

  const run = (event: Event): void => {
    event.preventDefault();
    setRunning({});
    void action
      .run({
        form: new FormData(event.target as HTMLFormElement),
        onUpdate: (progress) => setRunning((before) => ({ ...before, progress })),
        allowStop: (stop) => setRunning((before) => ({ ...before, stop })),
      })
      .catch((error: Error): Outcome => ({
        level: 'critical',
        title: 'That did not work',
        detail: error.message,
      }))
      .then(setOutcome);
  };
  const close = (): void => dialog.current!.close();
  const onClose = (): void => {
    // Escape must not hide work that is still running.
    if (running && !outcome) return dialog.current!.showModal();
    onClosed();
    if (outcome) action.after(outcome);
  };

  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={onClose}>
      <h2 id="dialog-title">{running ? action.title.replace(/\?$/, '') : action.title}</h2>
      {!running && (
        <form onSubmit={run}>
          {action.body}
          <div class="actions">
            <button type="button" onClick={close}>
              Back
            </button>
            <button class={action.isDestructive ? 'danger' : 'primary'}>{action.confirm}</button>
          </div>
        </form>
      )}
      {running && !outcome && <Loading label="Working" progress={running.progress} onStop={running.stop} />}
      {outcome && (
        <>
          <Notice level={outcome.level} title={outcome.title}>
            {outcome.detail}
          </Notice>
          <div class="actions">
            <button class="primary" onClick={close}>
              Close
            </button>
          </div>
        </>
      )}
    </dialog>
  );
}
