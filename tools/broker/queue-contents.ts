import type { Broker } from './launcher.js';

export interface QueueContents {
  queue: string;
  /** Ready, unacked and dead-lettered messages. Undefined if the queue does not answer, as when it has no leader. */
  messages?: number;
  /** Dead letters that a quorum queue has not yet passed to its dead-letter exchange. AMQP does not count them. */
  deadLetters: number;
}

// Asks each queue itself: `list_queues` gives statistics, which lag, and are 0 for a queue without a leader.
const COUNT_MESSAGES = `
  Quorum = fun(State) -> {rabbit_fifo:query_messages_total(State), element(1, rabbit_fifo:query_stat_dlx(State))} end,
  Count = fun
    (rabbit_quorum_queue, Q) -> {ok, {_, Counts}, _} = ra:leader_query(amqqueue:get_pid(Q), Quorum), Counts;
    (_, Q) -> [{messages, N}] = rabbit_amqqueue:info(Q, [messages]), {N + 0, 0}
  end,
  lists:foreach(fun(Q) ->
    {Messages, DeadLetters} = try Count(amqqueue:get_type(Q), Q) catch _:_ -> {unknown, 0} end,
    io:format("~p ~p ~ts~n", [Messages, DeadLetters, element(4, amqqueue:get_name(Q))])
  end, rabbit_amqqueue:list()).`;

/** Lists the cluster's queues that may hold messages, except the delay ladder's probe queue, which always does. */
export async function nonEmptyQueues(broker: Broker): Promise<QueueContents[]> {
  const output = await broker.ctl('eval', COUNT_MESSAGES);
  return [...output.matchAll(/^(\d+|unknown) (\d+) (.+)$/gm)]
    .map(([, messages, deadLetters, queue]) => ({
      queue: queue!,
      messages: messages === 'unknown' ? undefined : Number(messages),
      deadLetters: Number(deadLetters),
    }))
    .filter(({ queue, messages }) => messages !== 0 && !queue.endsWith('.delay.v1.probe'));
}

export function describeContents({ queue, messages, deadLetters }: QueueContents): string {
  if (messages === undefined) return `${queue} does not answer`;
  return `${messages} in ${queue}${deadLetters > 0 ? ` (${deadLetters} as dead letters)` : ''}`;
}
