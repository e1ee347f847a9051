import type { VNode } from 'preact';
import { Icon } from './icon.js';

const STORAGE_KEY = 'warren-theme';
const root = document.documentElement;

/** A browser that blocks storage throws on any use of it. The choice then lasts until the page is closed. */
function withStorage(use: (storage: Storage) => void): void {
  try {
    use(localStorage);
  } catch {}
}

withStorage((storage) => (root.dataset.theme = storage.getItem(STORAGE_KEY) ?? ''));

function switchTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  const choice = (root.dataset.theme = next === system ? '' : next);
  withStorage((storage) => storage.setItem(STORAGE_KEY, choice));
}

export function ThemeButton(): VNode {
  return (
    <button class="quiet" aria-label="Switch between light and dark" onClick={switchTheme}>
      <Icon name="theme" />
    </button>
  );
}
