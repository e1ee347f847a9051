import type { VNode } from 'preact';

const PATHS = {
  logo: 'M3 20v-7a9 9 0 0 1 18 0v7zM9 20v-6a3 3 0 0 1 6 0v6',
  overview: 'M3 12h4l3-7 4 14 3-7h4',
  failures: 'M12 4 2.5 20h19zM12 10v4m0 3v.01',
  topology: 'M3 9h6v6H3zM16 3h5v5h-5zM16 16h5v5h-5zM9 12h3.5M16 5.5h-3.5v13H16',
  schedules: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2',
  sagas: 'M4 4h4v4H4zM4 16h4v4H4zM6 8v8M12 6h8M12 12h5M12 18h8',
  good: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M8 12l3 3 5-6',
  info: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5m0-8v.01',
  theme: 'M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5',
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
