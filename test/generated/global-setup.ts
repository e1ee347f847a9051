import type { TestProject } from 'vitest/node';
import { startBroker } from '../../tools/broker/launcher.js';

/** By default, RabbitMQ retries a refused dead letter only after 3 minutes, and a run would have to wait for that. */
const QUICK_DEAD_LETTERS = '-rabbit dead_letter_worker_publisher_confirm_timeout 2000';

export default async function setup(project: TestProject) {
  const { RABBITMQ_URL: url, RABBITMQ_MANAGEMENT_URL: managementUrl } = process.env;
  const broker =
    url && managementUrl
      ? { url, managementUrl, stop: async () => {} }
      : await startBroker({ management: true, erlangFlags: QUICK_DEAD_LETTERS });
  project.provide('brokerUrl', broker.url);
  project.provide('managementUrl', broker.managementUrl);
  return () => broker.stop();
}
