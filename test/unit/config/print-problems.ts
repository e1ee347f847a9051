// Prints, as JSON, the error that each file named on the command line gives.
import { Configuration } from '../../../src/config/configuration.js';
import { RabbitError } from '../../../src/util/errors.js';

const errors = process.argv.slice(2).map((file) => {
  try {
    Configuration.load({ file }, { env: {} });
    return 'accepted';
  } catch (error) {
    if (!(error instanceof RabbitError)) throw error;
    return `${error.code} ${error.message}`;
  }
});
process.stdout.write(JSON.stringify(errors));
