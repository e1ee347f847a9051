import { startBroker } from './broker/launcher.js';
import { runCommand, exitCodeOf } from './command.js';

await runCommand(async (stopped) => {
  const broker = await Promise.race([startBroker({ management: true }), stopped]);
  if (typeof broker === 'string') return exitCodeOf(broker);
  console.log(`export RABBITMQ_URL=${broker.url}`);
  console.log(`export RABBITMQ_MANAGEMENT_URL=${broker.managementUrl}`);
  console.error('RabbitMQ is running, with its default user. Ctrl-C stops it and removes its data.');
  await stopped;
  await broker.stop();
  return 0;
});
