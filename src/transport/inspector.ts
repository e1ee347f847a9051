export type Permission = 'configure' | 'write' | 'read';

export interface ServerInfo {
  readonly product: string;
  readonly version: string;
  /** The `frame_max` that was agreed for this connection. */
  readonly frameBytes: number;
}

/** Asks a broker about itself over AMQP. No call creates, changes or delivers anything. */
export interface Inspector {
  server(): Promise<ServerInfo>;

  /** The broker's reason, if it blocks publishers. Ask this first: while it does, `sizeLimitBelow` hangs. */
  alarm(): Promise<string | undefined>;

  /** The broker's `max_message_size`, if it refuses a body of this size. */
  sizeLimitBelow(bytes: number): Promise<number | undefined>;

  /** Permissions go by name, for queues and exchanges alike. The object need not exist. */
  mayConfigure(name: string): Promise<boolean>;

  mayWrite(name: string): Promise<boolean>;

  /** The broker checks this only after a write permission, so `writable` must be a name that has one. */
  mayRead(name: string, writable: string): Promise<boolean>;
}
