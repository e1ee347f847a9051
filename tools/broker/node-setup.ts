import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Installation } from './installation.js';
import { freePort } from './ports.js';

export interface NodeOptions {
  /** Turns on the management plugin, which slows the boot. */
  management?: boolean;
  /** More plugins to enable, such as `rabbitmq_auth_backend_oauth2`. */
  plugins?: string[];
  /** Extra rabbitmq.conf settings, which override the launcher's own. */
  config?: Record<string, string | number | boolean>;
  /** Flags for the node's Erlang VM, for settings that rabbitmq.conf has no key for. */
  erlangFlags?: string;
  /** A running node, whose cluster this one joins at its first boot and whose epmd it shares. */
  join?: NodeSetup;
}

export interface NodeSetup {
  name: string;
  /** The Erlang cookie, which the nodes of a cluster share to authenticate each other. */
  cookie: string;
  ports: Record<'amqp' | 'management' | 'distribution' | 'epmd', number>;
  /** The whole environment of the node and its tools: nothing of the machine's own RabbitMQ leaks in. */
  env: NodeJS.ProcessEnv;
}

/** Chooses a node's ports and writes its configuration into `folder`, which also takes its data. */
export async function setUpNode(
  folder: string,
  installation: Installation,
  options: NodeOptions,
): Promise<NodeSetup> {
  const ports = {
    amqp: await freePort(),
    management: await freePort(),
    distribution: await freePort(),
    epmd: options.join?.ports.epmd ?? (await freePort()),
  };
  const name = `warren-${ports.amqp}@localhost`;
  const cookie = options.join?.cookie ?? randomUUID();
  const config = {
    'listeners.tcp.1': `127.0.0.1:${ports.amqp}`,
    'log.console': true,
    'log.console.level': 'warning',
    'log.file': false,
    ...(options.management && { 'management.tcp.ip': '127.0.0.1', 'management.tcp.port': ports.management }),
    ...(options.join && {
      'cluster_formation.peer_discovery_backend': 'classic_config',
      'cluster_formation.classic_config.nodes.1': options.join.name,
      'cluster_formation.classic_config.nodes.2': name,
    }),
    ...options.config,
  };
  const env = {
    PATH: installation.path,
    HOME: folder,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: String(ports.epmd),
    ERL_CRASH_DUMP_SECONDS: '0',
    // For every Erlang VM, rabbitmqctl's too: start no epmd daemon, listen on loopback only, never spin.
    ERL_AFLAGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none',
    RABBITMQ_NODENAME: name,
    RABBITMQ_DIST_PORT: String(ports.distribution),
    RABBITMQ_CONF_ENV_FILE: join(folder, 'rabbitmq-env.conf'),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(folder, 'advanced.config'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'enabled_plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
    RABBITMQ_PID_FILE: join(folder, 'pid'),
    // Unbound, because several nodes and the tests share the cores.
    RABBITMQ_SCHEDULER_BIND_TYPE: 'u',
    // With this the script becomes the VM instead of forking it, so its exit means that the ports are free.
    RABBITMQ_ALLOW_INPUT: 'true',
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: `-noinput ${options.erlangFlags ?? ''}`,
  };
  const lines = Object.entries(config).map(([key, value]) => `${key} = ${value}\n`);
  await writeFile(env.RABBITMQ_CONFIG_FILE, lines.join(''));
  const plugins = [...(options.management ? ['rabbitmq_management'] : []), ...(options.plugins ?? [])];
  await writeFile(env.RABBITMQ_ENABLED_PLUGINS_FILE, `[${plugins.join(',')}].`);
  await writeFile(join(folder, '.erlang.cookie'), cookie, { mode: 0o400 });
  return { name, cookie, ports, env };
}
