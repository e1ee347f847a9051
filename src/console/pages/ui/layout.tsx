import type { ComponentChildren, VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import type { Params } from '../router.js';
import type { LiveOverview } from '../use-overview.js';
import { Icon, type IconName } from './icon.js';

export interface ScreenProps {
  readonly params: Params;
  readonly live: LiveOverview;
}

interface Titled {
  readonly title: string;
  readonly children?: ComponentChildren;
}

interface PageProps extends Titled {
  readonly subtitle?: ComponentChildren;
  readonly actions?: ComponentChildren;
  readonly back?: { readonly href: string; readonly title: string };
}

export function Page({ title, subtitle, actions, back, children }: PageProps): VNode {
  useEffect(() => void (document.title = `${title} · Warren`), [title]);
  return (
    <>
      <div class="page-head">
        <div>
          {back && (
            <a class="back" href={back.href}>
              ← {back.title}
            </a>
          )}
          <h1>{title}</h1>
          {subtitle && <p class="muted">{subtitle}</p>}
        </div>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function Card({ title, actions, children }: Titled & { actions?: ComponentChildren }): VNode {
  return (
    <section class="card">
      <div class="card-head">
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

interface NoticeProps extends Titled {
  readonly level: 'critical' | 'warning' | 'good' | 'info';
  readonly action?: ComponentChildren;
}

export function Notice({ level, title, action, children }: NoticeProps): VNode {
  return (
    <div class={`notice ${level}`} role={level === 'critical' ? 'alert' : 'status'}>
      <Icon name={level === 'good' || level === 'info' ? level : 'failures'} />
      <div>
        <strong>{title}</strong>
        {children && <p>{children}</p>}
      </div>
      {action}
    </div>
  );
}

export function Empty({ title, icon = 'info', children }: Titled & { icon?: IconName }): VNode {
  return (
    <div class="empty" role="status">
      <Icon name={icon} />
      <strong>{title}</strong>
      <p class="muted">{children}</p>
    </div>
  );
}

/** Names with their values. Those without a value are left out. */
export function Fields({ of }: { of: readonly (readonly [string, ComponentChildren])[] }): VNode {
  return (
    <dl class="fields">
      {of
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
