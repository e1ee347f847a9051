import { useEffect, useRef, useState } from 'preact/hooks';
import type { CallName, Calls } from '../api-types.js';
import { call } from './server.js';

interface CallState<Name extends CallName> {
  readonly isLoading: boolean;
  readonly wasStopped?: boolean;
  readonly result?: Calls[Name]['result'];
  readonly update?: Calls[Name]['update'];
  readonly error?: string;
}

export interface Loaded<Name extends CallName> extends CallState<Name> {
  readonly reload: () => void;
  readonly stop: () => void;
}

/** Makes a call whenever its input changes, and none while the input is undefined. Leaving the view stops the call. */
export function useCall<Name extends CallName>(
  name: Name,
  input: Calls[Name]['input'] | undefined,
): Loaded<Name> {
  const key = JSON.stringify(input);
  const [state, setState] = useState<CallState<Name> & { readonly key?: string }>({ isLoading: true });
  const [round, setRound] = useState(0);
  const running = useRef<AbortController | undefined>(undefined);

  useEffect(() => {
    if (!input) return undefined;
    const controller = (running.current = new AbortController());
    const { signal } = controller;
    const change = (changes: Partial<CallState<Name>>): void => {
      if (!signal.aborted) setState((before) => ({ ...before, ...changes }));
    };
    setState((before) => ({ key, isLoading: true, result: before.key === key ? before.result : undefined }));
    call(name, input, { signal, onUpdate: (update) => change({ update }) }).then(
      (result) => change({ isLoading: false, result }),
      (error: Error) => change({ isLoading: false, result: undefined, error: error.message }),
    );
    return () => controller.abort();
  }, [name, key, round]);

  return {
    ...(state.key === key ? state : { isLoading: input !== undefined }),
    reload: () => setRound((before) => before + 1),
    stop: (): void => {
      running.current?.abort();
      setState((before) =>
        before.isLoading ? { ...before, isLoading: false, wasStopped: true, result: undefined } : before,
      );
    },
  };
}
