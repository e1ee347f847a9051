/** Publishing and consuming use separate connections, so that a blocked publisher stops no consumer. */
export type ConnectionRole = 'publisher' | 'consumer';

export interface ConnectionStatus {
  readonly role: ConnectionRole;
  /** `connecting` lasts until the first connection has declared its topology. Any later outage is `down`. */
  readonly state: 'connecting' | 'up' | 'blocked' | 'down' | 'closed';
  /** The node's `host:port`, while connected. */
  readonly node?: string;
  /** Why the connection is not up. */
  readonly reason?: string;
  /** Why the password cannot be renewed, while the connection is still open. It is lost when the password expires. */
  readonly warning?: string;
}

export type ConnectionEvent =
  | { readonly type: 'connection.up'; readonly role: ConnectionRole; readonly node: string }
  | { readonly type: 'connection.down'; readonly role: ConnectionRole; readonly reason: string }
  | { readonly type: 'connection.blocked'; readonly role: ConnectionRole; readonly reason: string }
  | { readonly type: 'connection.unblocked'; readonly role: ConnectionRole }
  /** The `connection.password` function has renewed an open connection's password. `expiresAt` is in epoch ms. */
  | {
      readonly type: 'password.renewed';
      readonly role: ConnectionRole;
      readonly expiresAt: number | undefined;
    }
  /** The `connection.password` function threw, timed out or returned an invalid result. It will be called again. */
  | { readonly type: 'password.failed'; readonly role: ConnectionRole; readonly reason: string }
  | { readonly type: 'topology.failed'; readonly reason: string }
  /** The broker or its configuration weakens a guarantee. `reason` describes the problem and the fix. */
  | { readonly type: 'broker.warning'; readonly reason: string };

/** Describes why publishes are waiting. The consumer connection counts too, because it declares the topology. */
export function explainWait(
  statuses: readonly ConnectionStatus[],
  whenAllAreUp: string = 'the broker is slow to answer',
): string {
  const troubled = statuses.find(({ state }) => state !== 'up');
  if (!troubled) return whenAllAreUp;
  const { state, reason } = troubled;
  return state === 'blocked'
    ? `the broker blocks publishers (${reason})`
    : `there is no connection (${reason ?? state})`;
}
