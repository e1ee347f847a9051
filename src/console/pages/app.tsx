import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { number } from './format.js';
import { href, type Params, useRoute } from './router.js';
import { FailuresScreen } from './screens/failures.js';
import { GroupScreen } from './screens/group.js';
import { MessageScreen } from './screens/message.js';
import { OverviewScreen } from './screens/overview.js';
import { SagaScreen } from './screens/saga.js';
import { SagasScreen } from './screens/sagas.js';
import { SchedulesScreen } from './screens/schedules.js';
import { TopologyScreen } from './screens/topology.js';
import { settings } from './server.js';
import { Icon, type IconName } from './ui/icon.js';
import { Empty, Notice, Page, type ScreenProps } from './ui/layout.js';
import { ThemeButton } from './ui/theme-button.js';
import { type LiveOverview, useOverview } from './use-overview.js';

interface Section {
  readonly id: IconName;
  readonly title: string;
  readonly isShown: boolean;
  readonly views: Readonly<Record<string, (props: ScreenProps) => VNode>>;
}

const ALL_SECTIONS: readonly Section[] = [
  { id: 'overview', title: 'Overview', isShown: true, views: { overview: OverviewScreen } },
  {
    id: 'failures',
    title: 'Failures',
    isShown: true,
    views: { failures: FailuresScreen, group: GroupScreen, message: MessageScreen },
  },
  { id: 'topology', title: 'Topology', isShown: true, views: { topology: TopologyScreen } },
  {
    id: 'schedules',
    title: 'Schedules',
    isShown: settings.hasSchedules,
    views: { schedules: SchedulesScreen },
  },
  {
    id: 'sagas',
    title: 'Sagas',
    isShown: settings.hasSagas,
    views: { sagas: SagasScreen, saga: SagaScreen },
  },
];
const SECTIONS = ALL_SECTIONS.filter(({ isShown }) => isShown);

export function App(): VNode {
  const { view, params } = useRoute();
  const live = useOverview();
  const main = useRef<HTMLElement>(null);
  const section = SECTIONS.find(({ views }) => Object.hasOwn(views, view));
  const Screen = section?.views[view] ?? NotFound;
  const parked = live.overview?.parked ?? 0;

  const shownView = useRef(view);
  useEffect(() => {
    // As after a page load, a screen reader and the Tab key go on from the top of the new view.
    if (shownView.current !== view) main.current?.focus({ preventScroll: true });
    shownView.current = view;
    scrollTo(0, 0);
  }, [view]);
  useEffect(() => addEventListener('keydown', focusSearchOnSlash), []);

  return (
    <>
      <header class="sidebar">
        <button class="skip" onClick={() => main.current?.focus()}>
          Skip to content
        </button>
        <a class="brand" href={href('overview')}>
          <Icon name="logo" /> Warren
        </a>
        <nav aria-label="Screens">
          {SECTIONS.map(({ id, title }) => (
            <a key={id} href={href(id)} aria-current={id === section?.id ? 'page' : undefined}>
              <Icon name={id} />
              {title}
              {id === 'failures' && parked > 0 && <span class="count">{number(parked)}</span>}
            </a>
          ))}
        </nav>
        <div class="sidebar-end">
          {settings.readOnly && <span class="badge">Read-only</span>}
          <BrokerState {...live} />
          <ThemeButton />
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <Outage {...live} />
        <Screen key={screenKey(view, params)} params={params} live={live} />
      </main>
    </>
  );
}

/** Another message starts with a closed editor. */
function screenKey(view: string, { ref = '' }: Params): string {
  return `${view} ${ref}`;
}

function BrokerState({ overview, error }: LiveOverview): VNode {
  if (error !== undefined) return <span class="state critical">Offline</span>;
  if (!overview) return <span class="state">Connecting</span>;
  const { isUp, detail } = overview.broker;
  return (
    <span class={`state ${isUp ? 'good' : 'critical'}`} title={detail}>
      {isUp ? 'Connected' : 'Broker down'}
    </span>
  );
}

function Outage({ overview, error }: LiveOverview): VNode | null {
  if (error !== undefined) {
    return (
      <Notice level="critical" title="The counts cannot be updated">
        {error} This page keeps trying.
      </Notice>
    );
  }
  if (!overview || overview.broker.isUp) return null;
  return (
    <Notice level="critical" title="RabbitMQ cannot be reached">
      {overview.broker.detail} Counts and parked messages return once it is connected again.
    </Notice>
  );
}

function NotFound(): VNode {
  return (
    <Page title="Not found">
      <Empty title="There is no such page">
        <a href={href('overview')}>Go to the overview</a>
      </Empty>
    </Page>
  );
}

function focusSearchOnSlash(event: KeyboardEvent): void {
  if (event.key !== '/' || (event.target as Element).closest('input, textarea, select, dialog')) return;
  event.preventDefault();
  document.querySelector<HTMLElement>('input[type=search]')?.focus();
}
