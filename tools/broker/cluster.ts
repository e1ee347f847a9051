import { type Broker, type BrokerOptions, startBroker } from './launcher.js';

export interface Cluster {
  readonly nodes: readonly Broker[];
  stop(): Promise<void>;
}

/** Starts throwaway nodes on loopback, and resolves once they are one cluster. */
export async function startCluster(size: number, options: BrokerOptions = {}): Promise<Cluster> {
  const first = await startBroker(options);
  const nodes = [first];
  const stop = async (): Promise<void> => {
    await Promise.all(nodes.map((node) => node.stop()));
  };
  try {
    while (nodes.length < size) nodes.push(await startBroker({ ...options, join: first.node }));
    // A node that fails to join the cluster still boots on its own, so the membership has to be checked.
    const members = await first.ctl('eval', 'rabbit_nodes:all_running().');
    const notJoined = nodes.find(({ node }) => !members.includes(node.name));
    if (notJoined)
      throw new Error(`${notJoined.node.name} did not join the cluster. Its output:\n${notJoined.output()}`);
    return { nodes, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The leader of Khepri, RabbitMQ's metadata store. With Mnesia, which has no leader, it is the first node. */
export async function metadataLeader(nodes: readonly Broker[]): Promise<Broker> {
  const leader = await nodes[0]!.ctl('eval', 'ra_leaderboard:lookup_leader(rabbitmq_metadata).');
  return nodes.find(({ node }) => leader.includes(node.name)) ?? nodes[0]!;
}
