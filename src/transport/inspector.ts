export type Permission = 'configure' | 'write' | 'read';

export interface ServerInfo {
  readonly product: string;
  readonly version: string;
  /** The `frame_max` negotiated for this connection. */
  readonly frameBytes: number;
}

/** Reads a broker's version, limits and permissions over AMQP. No call creates, changes or delivers anything. */
export interface Inspector {
  server(): Promise<ServerInfo>;

  /** The reason, if a resource alarm blocks publishers. Call this first: `sizeLimitBelow` hangs during an alarm. */
  alarm(): Promise<string | undefined>;

  /** The broker's `max_message_size`, if it refuses a body of this size. */
  sizeLimitBelow(bytes: number): Promise<number | undefined>;

  /** RabbitMQ grants permissions by name, for queues and exchanges alike, so the object need not exist. */
  mayConfigure(name: string): Promise<boolean>;

  mayWrite(name: string): Promise<boolean>;

  /** RabbitMQ checks write permission before read permission here, so the user must be allowed to write `writable`. */
  mayRead(name: string, writable: string): Promise<boolean>;
}
