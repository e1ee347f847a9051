import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { Params } from '../router.js';

interface SearchFormProps {
  readonly label: string;
  readonly button: string;
  readonly values: Params;
  readonly onSubmit: (values: Params) => void;
  readonly children: ComponentChildren;
}

/** Its named fields take `values` when those change, as on Back, and otherwise keep what is being typed. */
export function SearchForm({ label, button, values, onSubmit, children }: SearchFormProps): VNode {
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    for (const field of form.current!.querySelectorAll<HTMLInputElement>('[name]'))
      field.value = values[field.name] ?? '';
  }, [JSON.stringify(values)]);
  const submit = (event: Event): void => {
    event.preventDefault();
    onSubmit(Object.fromEntries(new FormData(form.current!)) as Params);
  };
  return (
    <form ref={form} class="filters" role="search" aria-label={label} onSubmit={submit}>
      {children}
      <button>{button}</button>
    </form>
  );
}
