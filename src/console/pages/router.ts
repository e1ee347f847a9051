import { useEffect, useState } from 'preact/hooks';

export type Params = Readonly<Record<string, string | undefined>>;

/** A view and all that selects its content. It is kept after the `#`, so the server needs no route for it. */
export interface Route {
  readonly view: string;
  readonly params: Params;
}

export function href(view: string, params: object = {}): string {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== '');
  return `#/${view}${given.length > 0 ? `?${new URLSearchParams(given)}` : ''}`;
}

export function navigate(view: string, params?: object): void {
  location.hash = href(view, params);
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = (): void => setHash(location.hash);
    addEventListener('hashchange', update);
    update();
    return () => removeEventListener('hashchange', update);
  }, []);
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash)!;
  return { view: view || 'overview', params: Object.fromEntries(new URLSearchParams(query)) };
}
