import { InvalidArgumentError, Option } from 'commander';
import { DURATION_HINT, MAX_DELAY, parseDuration } from '../util/duration.js';

export function managementUrlOption(purpose: string): Option {
  const description = `the management API, ${purpose}; uses the AMQP credentials if it has none`;
  return new Option('--management-url <url>', description).env('WARREN_MANAGEMENT_URL');
}

export function maxDelayOption(): Option {
  return new Option('--max-delay <duration>', 'the longest delay that the apps publish with').argParser(
    (text) => {
      const delay = parseDuration(text);
      if (delay !== undefined && delay <= MAX_DELAY) return delay;
      throw new InvalidArgumentError(`Expected ${DURATION_HINT}, at most 366d.`);
    },
  );
}

export function yesOption(): Option {
  return new Option('-y, --yes', 'do not ask for confirmation');
}
